"""What each client sends, and what it makes of the answers."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy.spatial.transform import Rotation
from support import Acts, stay, traces_of

import vlaprobe as vp
from vlaprobe.adapters.remote import codecs
from vlaprobe.testing import assert_conforms

from .servers import EXAMPLE, STAY, OpenPi, Rest, VlaEval, assert_same_episodes, example_chunk

CLOSE_POSITIVE = {"action_spec": {"gripper": {"format": "binary_close_positive"}}}


def first_request(stub, options, tmp_path, steps=1):
    run = vp.run(f"{stub.name},{options}", out=tmp_path, split="train", episodes=1, max_steps=steps)
    assert run.complete, run.episodes()
    return stub.heard[0], run.trace("train/0")


def shapes(request):
    return {key: np.shape(value) for key, value in request.items()}


@pytest.mark.parametrize("kind", [OpenPi, VlaEval, Rest])
def test_the_example_plays_the_same_episodes_behind_each_protocol(kind):
    example, starts = vp.load(EXAMPLE), []
    traces_of(Acts(lambda obs: starts.append(obs.ee_pos[0]) or stay(obs)), 1, max_steps=1)
    read = {
        OpenPi: lambda r: (r["observation/image"], r["prompt"], r["observation/state"][:3]),
        VlaEval: lambda r: (r["images"]["primary"], r["task_description"], r["states"][:3]),
        Rest: lambda r: (r["image"], r["instruction"], starts[0]),  # it carries no state
    }[kind]
    with kind(lambda request: example_chunk(example, *read(request))) as stub:
        name = f"{stub.name},preset=bridge,size=224" + ",jpeg=false" * (kind is Rest)
        # None of these protocols has `done`, so the step limit stands in for it.
        remote = traces_of(name, 5, max_steps=28, batch=2, workers=2)
    assert all(trace.success for trace in remote)
    assert_same_episodes(remote, traces_of(example, 5))


@pytest.mark.parametrize("kind", [OpenPi, VlaEval, Rest])
def test_each_client_conforms_and_has_its_requests_in_flight_together(kind):
    with kind() as stub:
        policy = vp.load(f"{stub.name},preset=bridge,size=32")
        assert_conforms(policy, steps=2)
        together = threading.Barrier(4, timeout=20)
        stub.answer = lambda request: STAY + 0 * together.wait()
        assert [trace.error for trace in traces_of(policy, 4, max_steps=2)] == [None] * 4


@pytest.mark.parametrize("kind", [OpenPi, VlaEval, Rest])
def test_a_server_that_does_not_say_its_robot_is_asked_about(kind):
    with kind() as stub, pytest.raises(vp.InputError, match="add preset=bridge, preset=droid or"):
        vp.load(stub.name)


def test_droid_has_openpi_s_keys_and_runs_eight_steps_of_a_chunk(tmp_path):
    with OpenPi(lambda request: np.tile([0.5, 0, 0, 0, 0, 0, 0, 1], (15, 1))) as stub:
        request, trace = first_request(stub, "preset=droid", tmp_path, steps=17)
    assert shapes(request) == {
        "observation/exterior_image_1_left": (168, 224, 3),
        "observation/wrist_image_left": (168, 224, 3),
        "observation/joint_position": (7,),
        "observation/gripper_position": (1,),
        "prompt": (),
    }
    closedness = [one["observation/gripper_position"][0] for one in stub.heard]
    assert closedness == pytest.approx([0, 1, 1], abs=0.05)
    assert trace.step_seconds == 1 / 15
    assert trace.joints[17, 0] - trace.joints[0, 0] == pytest.approx(0.5 * 17 / 15, rel=0.15)


def test_libero_has_mirrored_pictures_and_robosuite_s_state(tmp_path):
    with OpenPi(lambda request: np.tile([0, 0, 0, 0, 0.5, 0.5, -1], (10, 1))) as stub:
        request, trace = first_request(stub, "preset=libero", tmp_path / "a", steps=6)
    with OpenPi() as plain:
        upright, _ = first_request(plain, "preset=libero,mirror=false", tmp_path / "b")
    for key in ("observation/image", "observation/wrist_image"):
        np.testing.assert_array_equal(request[key], upright[key][:, ::-1])
    start, later = (one["observation/state"] for one in stub.heard)
    assert start[:3] - trace.hand[0, :3] == pytest.approx([-0.41, 0, 0.9], abs=1e-6)
    assert start[3:] == pytest.approx([np.pi, 0, 0, 0.04, -0.04], abs=0.01)
    down = Rotation.from_euler("x", np.pi)
    assert (Rotation.from_rotvec(later[3:6].copy()) * down).as_euler("xyz") == pytest.approx(
        trace.hand[5, 3:]
    )
    assert later[3] > 2.5


def test_options_replace_the_preset_s_values(tmp_path):
    options = "preset=bridge,image_key=top,wrist_key=hand,state_key=q,state=bridge_padded,size=48x64"
    with OpenPi(lambda request: np.tile([0, 0, 0, 0, 0, 0, 80], (4, 1))) as stub:
        request, trace = first_request(
            stub, f"{options},control_hz=10,execute_steps=2,grip=0:100", tmp_path, 4
        )
    assert shapes(request) == {"top": (48, 64, 3), "hand": (48, 64, 3), "q": (8,), "prompt": ()}
    assert request["q"][6:] == pytest.approx([0, 1])
    assert (len(stub.heard), trace.step_seconds, trace.actions[0, 6]) == (2, 0.1, pytest.approx(0.2))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("preset=aloha", "valid: bridge, droid, libero"),
        ("preset=bridge,state=euler", "valid: bridge, bridge_padded"),
        ("preset=bridge,action_space=torque", "unknown action_space 'torque'"),
        ("preset=bridge,robot=ur5", "robot"),
        ("preset=bridge,cameras=side", "camera"),
        ("preset=bridge,cameras=main+", "cameras=main+"),
        ("preset=bridge,size=big", "size=big"),
        ("preset=bridge,size=0", "cameras"),
        ("preset=bridge,grip=1:1", "two different values"),
        ("preset=bridge,timeout=0", "greater than 0"),
        ("preset=bridge,api_key=x", "valid: image_key.*key_env"),
    ],
)
def test_a_bad_option_is_refused(option, message):
    with OpenPi() as stub, pytest.raises(vp.InputError, match=message):
        vp.check(f"{stub.name},{option}")


def test_vla_eval_gives_each_episode_a_server_side_state_of_its_own():
    def count(request):
        episode = request["episode"]
        episode["seen"] = episode.get("seen", 0) + 1
        assert episode["task"] == {"name": request["task_description"], "suite": "mine"}
        return [0, 0, episode["seen"] / 1000, 0, 0, 0, 1]

    with VlaEval(count) as stub:
        traces = traces_of(
            f"{stub.name},preset=bridge,size=8,task_suite=mine", 9, max_steps=3, batch=2, workers=2
        )
    assert [trace.actions[:3, 2] * 1000 for trace in traces] == [pytest.approx([1, 2, 3])] * 9
    assert len(stub.headers) < 9  # connections are used again


def test_vla_eval_gets_simplerenv_s_state_and_a_wrist_view_only_if_it_asks(tmp_path):
    with VlaEval(lambda request: [0, 0, 0, 0.1, 0.2, 0.3, 1]) as stub:
        request, trace = first_request(stub, "preset=bridge", tmp_path / "a", steps=2)
    assert shapes(request["images"]) == {"primary": (480, 640, 3)}
    turned = Rotation.from_quat(np.roll(stub.heard[1]["states"][3:7], -1)).as_matrix()
    down = np.array([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])
    assert Rotation.from_matrix(turned @ down.T).as_euler("xyz") == pytest.approx(trace.hand[1, 3:])
    with VlaEval(observation_params={"send_wrist_image": True}, **CLOSE_POSITIVE) as stub:
        request, _ = first_request(stub, "preset=libero", tmp_path / "b")
    assert list(shapes(request["images"]).items()) == [("agentview", (256, 256, 3)), ("wrist", (256, 256, 3))]


def test_vla_eval_s_hello_is_heeded(tmp_path):
    with VlaEval(lambda request: [0, 0, 0, 0, 0, 0, -1], **CLOSE_POSITIVE) as stub:
        with pytest.raises(vp.InputError, match="grip=-1:1 if that is true, or grip=1:0"):
            vp.load(f"{stub.name},preset=bridge")
        assert first_request(stub, "preset=bridge,grip=-1:1", tmp_path)[1].actions[0, 6] == 1
    with VlaEval(model_server="LeRobotModelServer") as stub:
        assert vp.load(f"{stub.name},preset=bridge").one_at_a_time
    absolute = {"action_spec": {"position": {"format": "absolute_xyz"}}}
    for greeting, message in ((absolute, "absolute_xyz positions"), ({"protocol_version": 2}, "version 2")):
        with VlaEval(**greeting) as stub, pytest.raises(vp.InputError, match=message):
            vp.load(f"{stub.name},preset=bridge")


@pytest.mark.parametrize("version", ["HTTP/1.0", "HTTP/1.1"])
def test_openvla_s_dataset_settles_the_preset_and_its_grip_becomes_libero_s(version, tmp_path):
    with Rest(version=version) as stub:
        request, trace = first_request(stub, "dataset=libero_spatial", tmp_path, steps=2)
    assert shapes(request) == {"image": (224, 224, 3), "instruction": (), "unnorm_key": ()}
    assert (request["unnorm_key"], stub.headers[0]["path"]) == ("libero_spatial", "/act")
    assert (trace.step_seconds, trace.actions[0, 6]) == (0.05, 1)  # its 1 is open, and LIBERO's is closed


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays.arrays(st.sampled_from(["?", "u1", "<i8", "<f2", ">f4", "<f8"]), arrays.array_shapes(min_dims=0))
)
def test_any_array_survives_both_codecs(array):
    for codec in (codecs.OPENPI, codecs.VLA_EVAL):
        back = codec.unpack(codec.pack({"a": array.T}))["a"]
        np.testing.assert_array_equal(back, array.T, strict=True)


@pytest.mark.parametrize(
    ("action_spec", "message"),
    [
        ({"gripper": "open"}, "invalid hello: action_spec.gripper"),
        ({"gripper": {"format": [1]}}, "invalid hello: action_spec.gripper.format"),
        ({"position": {"format": "absolute_xyz"}, "rotation": {"format": "axis_angle"}}, "axis_angle rot"),
    ],
)
def test_vla_eval_refuses_actions_that_it_would_misread(action_spec, message):
    with VlaEval(action_spec=action_spec) as stub, pytest.raises(vp.InputError, match=message):
        vp.load(f"{stub.name},preset=bridge,action_space=absolute")


def test_vla_eval_takes_nil_for_nothing_declared():
    with VlaEval(action_spec=None, observation_params=None) as stub:
        assert list(vp.load(f"{stub.name},preset=libero").cameras) == ["main"]
