"""What a vla-eval server declares, and the key options of the clients, are followed or refused."""

import pytest

import vlaprobe as vp

from .servers import OpenPi, Rest, VlaEval


def spec(**formats):
    return {name: {"format": text} for name, text in formats.items()}


def images(*names):
    return {"observation_spec": spec(**dict.fromkeys(names, "rgb_hwc_uint8"), language="language")}


def params(**values):
    return {"observation_params": values}


def first_observation(stub, options, out):
    assert vp.run(f"{stub.name},{options}", out=out, split="train", episodes=1, max_steps=1).complete
    return stub.heard[0]


@pytest.mark.parametrize(
    ("hello", "options", "message"),
    [
        (params(absolute_action=True), "libero", "absolute_action.*LIBERO's world frame"),
        (params(absolute_action=True), "libero,action_space=absolute", "LIBERO's world frame"),
        (params(absolute_action=True), "bridge,ignore_params=absolute_action", "add action_space=absolute"),
        (params(control_mode="arm_pd_ee_target_base_pose_gripper_pd_joint_pos"), "bridge", "control_mode"),
        (params(gripper_mode="sticky"), "bridge", "gripper_mode = sticky"),
        (params(send_video_history=True), "libero", "send_video_history"),
        (params(quat_no_antipodal=False), "libero", "quat_no_antipodal"),
        (params(flip=False, scale=2), "libero,ignore_params=flip", r"add ignore_params=flip\+scale"),
        ({"action_spec": spec(position="velocity_xyz")}, "bridge", "velocity_xyz positions"),
        ({"action_spec": spec(rotation="rot6d_interleaved")}, "libero", "rot6d_interleaved rotations"),
        ({"action_spec": spec(actions="absolute_joint_positions")}, "droid", "absolute_joint_positions"),
        ({"action_spec": spec(gripper="width_metres")}, "bridge", "grip=OPEN:CLOSED"),
        ({"observation_spec": spec(state="eef_pos3_axisangle3_gripper2")}, "bridge", "Add state=libero"),
        ({"observation_spec": spec(state="rot6d_interleaved_proprio_20d")}, "libero", "proprio_20d"),
        ({"observation_spec": spec(depth="depth_hw_float32")}, "libero", "expects depth"),
        (images("head", "left_wrist", "right_wrist"), "libero", "one main and one wrist camera"),
        (images("image", "side"), "libero", "name it with wrist_key="),
    ],
)
def test_a_declaration_that_cannot_be_followed_is_refused(hello, options, message):
    with VlaEval(**hello) as stub, pytest.raises(vp.InputError, match=message):
        vp.load(f"{stub.name},preset={options}")


def test_absolute_actions_are_run_as_poses(tmp_path):
    with VlaEval(lambda request: [0.25, 0.05, 0.1, 0, 0, 0, 1], **params(absolute_action=True)) as stub:
        name = f"{stub.name},preset=bridge,size=8,action_space=absolute"
        run = vp.run(name, out=tmp_path, split="train", episodes=1, max_steps=12)
    assert run.trace("train/0").hand[-1, :3] == pytest.approx([0.25, 0.05, 0.1], abs=0.005)


@pytest.mark.parametrize(
    ("hello", "options", "names"),
    [
        (params(seed=0, max_episode_steps=300, absolute_action=False), "", ["primary"]),
        (params(mine=1), ",ignore_params=mine", ["primary"]),
        (images("image", "wrist_image"), "", ["primary", "wrist"]),
        (images("agentview", "eye_in_hand"), "", ["agentview", "eye_in_hand"]),
        (images("image", "image2") | params(send_wrist_image=True), "", ["primary", "image2"]),
        (images("image", "side"), ",wrist_key=side", ["primary", "side"]),
        (params(send_wrist_image=True), ",image_key=top", ["top", "wrist"]),
        ({}, ",wrist_key=wrist", ["primary", "wrist"]),
    ],
)
def test_a_server_gets_the_cameras_that_it_or_the_user_names(tmp_path, hello, options, names):
    with VlaEval(**hello) as stub:
        assert list(first_observation(stub, f"preset=bridge,size=8{options}", tmp_path)["images"]) == names


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (OpenPi, "libero,image_key=observation/wrist_image", "image_key and wrist_key are both"),
        (OpenPi, "bridge,state_key=observation/image", "image_key and state_key are both"),
        (OpenPi, "libero,cameras=main,wrist_key=hand", "wrist_key=hand names a value that is not sent"),
        (OpenPi, "libero,state=none,state_key=q", "state_key=q names a value that is not sent"),
        (
            OpenPi,
            "droid,image_key=observation/joint_position",
            "two values would be sent as observation/joint",
        ),
        (OpenPi, "bridge,state_key=prompt", "two values would be sent as prompt"),
        (VlaEval, "libero,wrist_key=agentview", "image_key and wrist_key are both"),
        (VlaEval, "libero,cameras=wrist,image_key=top", "image_key=top names a value that is not sent"),
    ],
)
def test_key_options_that_would_lose_a_value_are_refused(kind, options, message):
    with kind() as stub, pytest.raises(vp.InputError, match=message):
        vp.load(f"{stub.name},preset={options}")


def test_openvla_s_server_needs_the_crop_of_a_fine_tune(tmp_path):
    with Rest() as stub:
        with pytest.raises(vp.InputError, match="Add crop=true"):
            vp.load(f"{stub.name},preset=bridge,dataset=mine")
        assert (
            first_observation(stub, "preset=bridge,dataset=mine,crop=true", tmp_path)["unnorm_key"] == "mine"
        )
