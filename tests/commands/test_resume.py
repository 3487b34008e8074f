"""Stored episodes are reused only where the policy is shown to be the one that played them."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest
from support import Follows, cli, contents, pick, put

import vlaprobe as vp

NOT_SHOWN = "not shown to be the one"


def run(policy, out, **options):
    return vp.run(policy, out=out, **{"split": "train", "episodes": 6, "progress": False} | options)


class Model:
    """Its settings stand in for weights: nothing in a policy's arguments shows them."""

    offset, place, lets_go, noise = 0.0, "place", True, 0.0

    def __call__(self, places):
        return pick(places["cube"] + self.offset) + put(places[self.place], grip=float(self.lets_go))


class Wraps(Follows):
    def __init__(self, model):
        super().__init__(model)
        self.queries, self._noise = 0, np.random.default_rng()

    def act(self, obs):
        self.queries += len(obs)
        reply = super().act(obs)
        noise = self._noise.uniform(-1, 1, (len(obs), 7)) * self.route.noise
        return vp.Reply(reply.actions + noise, reply.done)


@pytest.mark.parametrize("change", [{"offset": 0.002}, {"place": "other_place"}, {"lets_go": False}], ids=str)
@pytest.mark.parametrize("more", [{}, {"episodes": 9}, {"split": "combination"}], ids=str)
def test_a_change_in_place_is_refused_even_if_it_shows_only_late(tmp_path, change, more):
    policy = Wraps(Model())
    run(policy, tmp_path)
    before = contents(tmp_path)
    vars(policy.route).update(change)
    with pytest.raises(vp.InputError, match=rf"{NOT_SHOWN}.*train/\d its action at step \d+ differs"):
        run(policy, tmp_path, **more)
    assert contents(tmp_path) == before


def test_the_same_policy_resumes_despite_rounding_and_is_told_how_much_was_reused(tmp_path, caplog):
    (model := Model()).noise = 1e-7
    first, second = Wraps(model), Wraps(model)
    assert run(first, tmp_path, episodes=60).reused == 0
    resumed = run(second, tmp_path, episodes=62)
    assert (resumed.reused, resumed.complete, resumed.warnings) == (60, True, {})
    assert second.queries < 0.4 * first.queries
    assert caplog.messages == ["Wraps: 60 stored episodes are reused, and 2 are left to play."]


def test_a_noisy_policy_resumes_only_with_the_flag_which_stays_beside_its_score(tmp_path):
    (model := Model()).noise = 1e-3
    run(Wraps(model), tmp_path)
    with pytest.raises(vp.InputError, match="--assume-same-policy"):
        run(Wraps(model), tmp_path, episodes=8)
    assert run(Wraps(model), tmp_path, episodes=8, assume_same_policy=True).reused == 6
    assert "reused without a check" in vp.open(tmp_path).report("md")


POLICY = """
from pathlib import Path
import numpy as np
import reuse_helper

def act(obs, folder):
    return [float(np.load(Path(folder, "best/w.npy"))), reuse_helper.sideways(obs.instruction), 0, 0, 0, 0, 1]
"""


@pytest.mark.parametrize("edit", ["weights in a subfolder", "an import, for one word alone"])
def test_files_that_no_argument_names_are_noticed(tmp_path, monkeypatch, edit):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "best").mkdir()
    (tmp_path / "mine.py").write_text(POLICY)

    def command(weight, helper, *more):
        np.save(tmp_path / "best/w.npy", weight)
        (tmp_path / "reuse_helper.py").write_text(f"def sideways(text): return {helper}")
        sys.modules.pop("reuse_helper", None)
        policy = f"{tmp_path}/mine.py:act,folder={tmp_path}"
        return cli("run", policy, "--out", tmp_path / "run", "--episodes=18", "--max-steps=2", *more)

    assert [command(0.01, "0").exit_code for _ in range(2)] == [0, 0]
    edited = (0.02, "0") if edit == "weights in a subfolder" else (0.01, "0.01 * ('green' in text)")
    assert (command(*edited).exit_code, NOT_SHOWN in command(*edited).stderr) == (2, True)
    assert command(*edited, "--assume-same-policy").exit_code == 0


@pytest.mark.parametrize(("first", "then"), list(itertools.product([vp.run, vp.probe], repeat=2)))
def test_runs_and_probes_check_each_other_s_episodes(tmp_path, first, then):
    options = {"out": tmp_path, "split": "train", "episodes": 2, "max_steps": 3, "progress": False}
    first(policy := Wraps(Model()), **options)
    policy.route.offset = 0.01
    with pytest.raises(vp.InputError, match=NOT_SHOWN):
        then(policy, **options)


def test_a_policy_that_now_breaks_on_some_episodes_is_another(tmp_path):
    run(policy := Wraps(Model()), tmp_path)
    sound = policy.act

    def breaks_on_blue(obs):
        assert "blue" not in str(obs.instruction), "no blue"
        return sound(obs)

    policy.act = breaks_on_blue
    with pytest.raises(vp.InputError, match="it broke with AssertionError: no blue"):
        run(policy, tmp_path)


@pytest.mark.parametrize("destination", ["tray", "left_zone", "right_zone"])
def test_a_late_change_for_any_one_destination_is_noticed_in_a_small_run(tmp_path, destination):
    run(policy := Wraps(Model()), tmp_path)
    centre = vp.load_suite("cubes").scene.destinations[destination].centre
    policy.route = type(
        "Edited",
        (Model,),
        {
            "__call__": lambda _, at: (
                pick(at["cube"]) + put(at["place"] + 0.01 * np.allclose(at["place"], centre))
            )
        },
    )()
    with pytest.raises(vp.InputError, match=NOT_SHOWN):
        run(policy, tmp_path)


def test_a_probe_checks_every_experiment(tmp_path):
    class Guesses(vp.Parser):
        def parse(self, text):
            return vp.Goal("red_cube", "tray") if text else self.without_words

    options = {"out": tmp_path, "split": "train", "episodes": 2, "max_steps": 2, "progress": False}
    (parser := Guesses()).without_words = None
    vp.probe(parser, **options)
    parser.without_words = vp.Goal("red_cube", "tray")
    with pytest.raises(vp.InputError, match=f"probes/blank.*{NOT_SHOWN}"):
        vp.probe(parser, **options)


def test_a_checkpoint_by_name_is_known_by_its_hash_but_one_in_memory_is_not(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    name, options = (
        f"openvla:{Path(__file__).parents[1]}/adapters/openvla/tiny,label=p",
        {"episodes": 2, "max_steps": 1},
    )
    run(name, tmp_path / "named", **options)
    changed = vp.load(name)
    with torch.no_grad():
        for weights in changed.model.network.parameters():
            weights.neg_()
    run(changed, tmp_path / "changed", **options)
    for policy, folder in ((changed, "named"), (name, "changed")):
        with pytest.raises(vp.InputError, match=NOT_SHOWN):
            run(policy, tmp_path / folder, **options)
    monkeypatch.setattr(type(changed), "act", None)
    assert run(name, tmp_path / "named", **options).reused == 2
    assert run(name, tmp_path / "named", assume_same_policy=True, **options).warnings == {}
