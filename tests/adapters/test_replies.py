"""The forms in which models reply, and the declarations that say what a reply means."""

import numpy as np
import pytest
from support import Acts, stay, traces_of

import vlaprobe as vp
from vlaprobe.adapters.execution import check_declarations

ACTION = [0.0078125, 0, -0.015625, 0, 0, 0, 1]  # exact in every floating-point type


def actions_of(policy):
    traces = traces_of(policy, count=2, max_steps=2)
    assert [trace.error for trace in traces] == [None, None]
    return [trace.actions[: trace.steps].tolist() for trace in traces]


def tensor(values, dtype="float32", gradient=False):
    torch = pytest.importorskip("torch")
    return torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=gradient) * 1


FORMS = {
    "bfloat16": lambda values: tensor(values, "bfloat16"),
    "float16": lambda values: tensor(values, "float16"),
    "gradient": lambda values: tensor(values, gradient=True),
    "list of tensors": lambda values: list(tensor(values, "bfloat16", gradient=True)),
    "openpi": lambda values: {"actions": np.array(values), "policy_timing": {"infer_ms": 3}},
    "lerobot": lambda values: {"action": tensor(values, gradient=True)},
    "reply": lambda values: vp.Reply(tensor(values, "bfloat16")),
    "reply with a dict": lambda values: vp.Reply({"actions": values}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_reply_gives_the_same_actions(form):
    form(ACTION)  # skips here if it needs torch
    policies = [
        Acts(lambda obs: form([ACTION] * len(obs))),
        Acts(lambda obs: form([[ACTION] * 2] * len(obs))),
        *(
            vp.policy(cameras={})(lambda obs, one=one: form(one))
            for one in (ACTION, [ACTION], [[ACTION] * 2])
        ),
    ]
    for policy in policies:
        assert actions_of(policy) == [[ACTION] * 2] * 2


def test_a_dict_may_end_its_episode_and_each_episode_may_have_its_own():
    assert actions_of(lambda obs: {"actions": ACTION, "done": True}) == [[ACTION]] * 2
    assert actions_of(Acts(lambda obs: [{"actions": ACTION}] * len(obs))) == [[ACTION] * 2] * 2
    assert actions_of(Acts(lambda obs: [{"actions": ACTION, "done": True}] * len(obs))) == [[ACTION]] * 2
    assert actions_of(lambda obs: vp.Reply(ACTION, done=[False])) == [[ACTION] * 2] * 2


def test_a_dict_without_actions_is_an_error_that_lists_its_keys():
    (trace,) = traces_of(lambda obs: {"world_vector": ACTION[:3]}, count=1)
    assert "without the key 'actions'; its keys are ['world_vector']" in trace.error


@pytest.mark.parametrize(
    ("name", "value", "meant"),
    [
        ("action_spce", "libero", "action_space"),
        ("actionSpace", "libero", "action_space"),
        ("CONTROL_HZ", 10, "control_hz"),
        ("camera", {"main": (8, 8)}, "cameras"),
        ("priviledged", 1, "privileged"),
        ("execute_step", 4.0, "execute_steps"),
        ("robto", "panda", "robot"),
    ],
)
def test_a_misspelt_declaration_is_refused_on_a_class_and_on_an_instance(name, value, meant):
    for policy in (type("Mine", (Acts,), {name: value})(stay), Acts(stay, **{name: value})):
        with pytest.raises(vp.InputError, match=f"{name} declares nothing.*misspelling of {meant}"):
            check_declarations(policy)
        setattr(policy, meant, getattr(policy, meant))  # as the message advises
        check_declarations(policy)


def test_attributes_of_another_type_or_name_are_the_policy_s_own():
    own = {
        "camera": "main",
        "executed_steps": 0,
        "action_spec": {"size": 7},
        "control_dt": 0.2,
        "action_scale": 2,
        "goal_images": {},
    }
    assert actions_of(Acts(stay, **own)) == [[[0] * 6 + [1]] * 2] * 2


def test_a_near_name_that_may_be_the_class_s_own_warns(caplog):
    check_declarations(type("Mine", (Acts,), {"camera": ["main"], "prepare_frames": stay})(stay))
    assert [message.split()[1] for message in caplog.messages] == ["camera", "prepare_frames"]
