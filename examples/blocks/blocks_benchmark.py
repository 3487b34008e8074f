"""The toy simulator as a benchmark. After `pip install ./examples/blocks`, it is `--suite blocks`."""

from blocks_env import BLOCKS, MATS, BlocksEnv

import vlaprobe as vp


def tasks(template):
    return tuple(
        vp.TaskSpec(
            instruction=template.format(block, mat).replace("_", " "),
            template=template,
            goal=[(block, mat)],
            objects=BLOCKS.keys(),
            destinations=MATS.keys(),
        )
        for block in BLOCKS
        for mat in MATS
    )


class Blocks(vp.Benchmark):
    suite = vp.TaskSuite(
        name="blocks",
        simulator="NumPy",
        splits={"train": tasks("put the {} on the {}"), "paraphrase": tasks("the {} belongs on the {}")},
    )

    def spec(self, split):
        edits = vp.MoveObject, vp.RemoveObject, vp.PlaceInGripper
        return vp.EnvSpec(robot="gantry", joints=3, seconds=12, control_hz=5, edits=edits, shared_scene=True)

    def make_env(self, split, num_envs, action_space, control_hz, threads):
        return vp.SyncVectorEnv(BlocksEnv, num_envs, action_space, control_hz)
