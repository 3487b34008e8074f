"""Small policies and shortcuts that several test files use."""

import math

import numpy as np
from click.testing import CliRunner

import vlaprobe as vp
from vlaprobe.adapters.parsers import words_of
from vlaprobe.cli import main
from vlaprobe.evaluate.rollout.runner import rollout

CUBES = vp.load_suite("cubes")
OPEN, SHUT = 1.0, 0.0


def cli(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert "Traceback" not in result.stdout
    return result


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def traces_of(policy, count=6, physics_step=None, **options):
    """The first episodes of `train`, played without a run folder."""
    policy = vp.load(policy)
    policy.study(CUBES.training())
    episodes = list(CUBES.episodes(("train", index) for index in range(count)))
    benchmark = vp.load_benchmark(CUBES)
    benchmark.physics_step = physics_step
    return rollout(benchmark, policy, episodes, **{"workers": 1} | options)


def step_all(env, actions):
    """One step of every environment, none of which may break."""
    result = env.step(np.arange(len(actions)), np.array(actions, float), np.zeros(len(actions), bool))
    assert not result.faults
    return result.frame


def tiny_text_encoder(folder, seed=0):
    """A random BERT that knows the words of `train`."""
    import torch
    import transformers

    words = sorted({word for one in CUBES.training().instructions for word in words_of(one.text)})
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=32).save_pretrained(folder)
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.BertConfig(vocab_size=len(vocabulary), max_position_embeddings=32, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


class Acts(vp.Policy):
    """`function(obs)` is its `act`; keywords become its declarations."""

    def __init__(self, function, **declarations):
        self.function = function
        vars(self).update(declarations)

    def act(self, obs):
        return self.function(obs)


def stay(obs):
    return np.tile([0, 0, 0, 0, 0, 0, OPEN], (len(obs), 1))


class Follows(vp.Policy):
    """Goes through the `(x, y, z, grip)` points of `route(places)`, one step at least for each, then ends.

    `places` has the x and y of `cube` and `place`, which the instruction names, and of `other_cube` and
    `other_place`.
    """

    privileged = True

    def __init__(self, route, *, stride=0.03, control_hz=5, intent=None, ends=True):
        self.route, self.stride, self.control_hz, self.intent, self.ends = (
            route,
            stride,
            control_hz,
            intent,
            ends,
        )

    def act(self, obs):
        for i, memory in enumerate(obs.memory):
            if not memory:
                memory["actions"] = self._plan(obs.poses[i], obs.goal[i], obs.ee_pos[i])
        actions = [memory["actions"].pop(0) for memory in obs.memory]
        done = [not memory["actions"] for memory in obs.memory]
        for memory, action in zip(obs.memory, actions, strict=True):
            memory["actions"] = memory["actions"] or [[0] * 6 + action[6:]]
        intent = self.intent and [self.intent(goal) for goal in obs.goal]
        return vp.Reply(actions, done=done if self.ends else None, intent=intent)

    def _plan(self, poses, goal, at):
        other = other_goal(goal)
        names = {"cube": goal.object, "place": goal.destination}
        names |= {"other_cube": other.object, "other_place": other.destination}
        actions, repeat = [], round(self.control_hz / 5)
        for *point, grip in self.route({role: poses[name][:2] for role, name in names.items()}):
            move, at = np.subtract(point, at), point
            steps = repeat * max(1, math.ceil(np.linalg.norm(move) / self.stride))
            actions += [[*(move / steps), 0, 0, 0, grip]] * steps
        return actions


def other_goal(goal):
    objects, destinations = list(CUBES.scene.objects), list(CUBES.scene.destinations)
    return vp.Goal(
        objects[objects.index(goal.object) - 1], destinations[destinations.index(goal.destination) - 1]
    )


def pick(xy, z=0.015):
    return [(*xy, 0.1, OPEN), (*xy, z, OPEN), (*xy, z, SHUT), (*xy, 0.1, SHUT)]


def put(xy, grip=OPEN):
    return [(*xy, 0.1, SHUT), (*xy, 0.02, SHUT), (*xy, 0.02, grip), (*xy, 0.02, grip)]
