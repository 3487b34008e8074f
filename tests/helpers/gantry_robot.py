"""A MuJoCo environment that has nothing of vlaprobe's: a gripper on three slides, two cans and two pads."""

import mujoco
import numpy as np

MJCF = """
<mujoco>
  <option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <worldbody>
    <geom name="table" type="box" size="1 1 0.4" pos="1 0 0.4"/>
    <site name="left_pad" type="box" size="0.06 0.06 0.001" pos="1.2 0.2 0.8"/>
    <body name="shelf" pos="1.2 -0.2 0.82"><geom type="box" size="0.06 0.06 0.02"/></body>
    <body name="wrist" pos="1 0 1" gravcomp="1">
      <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      <geom type="box" size="0.02 0.05 0.01" pos="0 0 0.07" mass="0.5"/>
      <site name="grip" euler="180 0 0"/><site name="mount" pos="0 0 0.1"/>
      <body name="left" gravcomp="1"><joint name="left" type="slide" axis="0 1 0" range="0 0.04"/>
        <geom type="box" size="0.01 0.004 0.03" pos="0 0.004 0.02" mass="0.05"/></body>
      <body name="right" gravcomp="1"><joint name="right" type="slide" axis="0 1 0" range="-0.04 0"/>
        <geom type="box" size="0.01 0.004 0.03" pos="0 -0.004 0.02" mass="0.05"/></body>
    </body>
    <body name="can_1" pos="1 0.08 0.8"><freejoint/>
      <geom type="box" size="0.02 0.02 0.03" pos="0 0 0.03" mass="0.05"/></body>
    <body name="can_2" pos="1 -0.08 0.83" euler="90 0 0"><freejoint/>
      <geom type="box" size="0.02 0.03 0.02" mass="0.05"/></body>
  </worldbody>
  <actuator>
    <position joint="x" kp="800" kv="45"/><position joint="y" kp="800" kv="45"/>
    <position joint="z" kp="800" kv="45"/>
    <position joint="left" kp="200" kv="8"/><position joint="right" kp="200" kv="8"/>
  </actuator>
</mujoco>
"""
NAMES = {
    "hand": "grip",
    "fingers": ("left", "right"),
    "objects": ["can_1", "can_2"],
    "destinations": ["left_pad", "shelf"],
}
GOAL = ("can_1", "left_pad")
_PLACES = {"left_pad": (1.2, 0.2, 0.8), "shelf": (1.2, -0.2, 0.84)}


class Gantry:
    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(MJCF)
        self.data = mujoco.MjData(self.model)
        self.data.qpos[3:5] = 0.04, -0.04
        mujoco.mj_forward(self.model, self.data)

    def step(self, target, closed):
        self.data.ctrl = [*np.subtract(target, (1, 0, 1)), 0.04 * (not closed), -0.04 * (not closed)]
        mujoco.mj_step(self.model, self.data, 20)

    def carry(self, thing, place, miss=0.0):
        """Yields whether the fingers are told to close, after each step."""
        (x, y, _), (to_x, to_y, floor) = self.data.body(thing).xpos, _PLACES[place]
        grasp, release, at = (x + miss, y, 0.83), (to_x, to_y, floor + 0.035), (1, 0, 1)
        above, over = (*grasp[:2], 1), (to_x, to_y, 1)
        for target, closed in zip(
            [above, grasp, grasp, above, over, release, release, over], [0, 0, 1, 1, 1, 1, 0, 0], strict=True
        ):
            for point in np.linspace(at, target, 7)[1:]:
                self.step(point, closed)
                yield bool(closed)
            at = target

    def succeeded(self, thing, place):
        return bool(np.abs(self.data.body(thing).xpos[:2] - _PLACES[place][:2]).max() < 0.06)


def record(recorder, does=GOAL, goal=GOAL, instruction="put the first can on the pad", miss=0.0):
    env = Gantry()
    recorder.start(env.model, env.data, instruction, goal, **NAMES)
    for closed in env.carry(*does, miss):
        recorder.step(closed)
    return recorder.finish(env.succeeded(*GOAL))
