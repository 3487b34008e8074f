"""An embodiment is one entry in the registry, which every adapter follows."""

import numpy as np
import pytest

import vlaprobe as vp
from vlaprobe.adapters.action_statistics import Statistics, check_actions, choose_dataset
from vlaprobe.adapters.embodiments import (
    EMBODIMENTS,
    Conventions,
    Embodiment,
    StateFormat,
    preset_of,
    state_formats,
)
from vlaprobe.adapters.presets import OutputTransform
from vlaprobe.core.observation import Window

from .remote.servers import OpenPi, Rest, VlaEval

LAB = Embodiment(
    Conventions(
        cameras="main",
        size="24x32",
        mirror=True,
        state="height",
        action_space="bridge",
        robot="panda",
        grip="0:100",
        control_hz=10,
    ),
    states={
        "height": StateFormat(
            lambda obs: 1000 * obs.ee_pos[..., 2:], 1, dim_spec="height_mm", parts={"z": slice(1)}
        )
    },
    native_size="48x64",
    camera_keys={"openpi": {"main": "cam_high"}, "vla-eval": {"main": "top"}},
    dataset_prefix="bridge_lab",
    foreign_datasets=("kuka",),
    cropped=True,
)


@pytest.fixture
def lab(monkeypatch):
    monkeypatch.setitem(EMBODIMENTS, "lab", LAB)


def first_request(kind, options, out, **metadata):
    with kind(lambda request: np.array([0, 0, 0, 0, 0, 0, 80.0]), **metadata) as stub:
        run = vp.run(f"{stub.name},{options}", out=out, split="train", episodes=1, max_steps=1)
    assert run.complete, run.episodes()
    return stub.heard[0], run.trace("train/0")


def test_a_new_embodiment_works_through_every_client(lab, tmp_path):
    openpi, first = first_request(OpenPi, "preset=lab", tmp_path / "a")
    upright, _ = first_request(OpenPi, "preset=lab,mirror=false", tmp_path / "b")
    assert list(openpi) == ["cam_high", "observation/z", "prompt"]
    assert openpi["cam_high"].shape == (24, 32, 3)
    np.testing.assert_array_equal(openpi["cam_high"], upright["cam_high"][:, ::-1])
    assert openpi["observation/z"] == pytest.approx([1000 * first.hand[0, 2]])

    spec = {"state": {"format": "height_mm"}}
    vla_eval, second = first_request(VlaEval, "preset=lab", tmp_path / "c", observation_spec=spec)
    assert {name: image.shape for name, image in vla_eval["images"].items()} == {"top": (48, 64, 3)}
    assert vla_eval["state"] == pytest.approx(openpi["observation/z"])

    _, third = first_request(Rest, "dataset=bridge_lab_cups,grip=0:100", tmp_path / "d")
    for trace in (first, second, third):
        assert (trace.step_seconds, trace.joints.shape[1]) == (0.1, 9)
        assert trace.actions[0, 6] == pytest.approx(0.2)


def test_refusals_know_a_new_embodiment(lab):
    with OpenPi() as stub, pytest.raises(vp.InputError, match="preset=libero or preset=lab"):
        vp.load(stub.name)
    spec = {"state": {"format": "height_mm"}}
    with VlaEval(observation_spec=spec) as stub, pytest.raises(vp.InputError, match="Add state=height"):
        vp.load(f"{stub.name},preset=bridge")
    with pytest.raises(vp.InputError, match="from: bridge_lab_cups, bridge_orig"):
        choose_dataset(["bridge_orig", "bridge_lab_cups"], None)


def test_a_vla_eval_server_may_ask_for_any_camera_of_the_embodiment(monkeypatch):
    monkeypatch.setitem(EMBODIMENTS, "lab", LAB._replace(camera_keys={"vla-eval": {"side": "cam_side"}}))
    spec = {name: {"format": "rgb_hwc_uint8"} for name in ("image", "wrist_image", "cam_side")}
    with VlaEval(observation_spec=spec) as stub:
        assert list(vp.load(f"{stub.name},preset=lab").cameras) == ["main", "wrist", "side"]


@pytest.mark.parametrize(
    ("dataset", "preset"),
    [
        ("bridge_orig", "bridge"),
        ("bridge_lab_1", "lab"),
        ("libero_10", "libero"),
        ("mine", None),
        (None, None),
    ],
)
def test_a_dataset_selects_the_embodiment_with_the_longest_prefix(lab, dataset, preset):
    assert preset_of(dataset) == preset


def test_statistics_are_checked_in_the_embodiment_s_own_units():
    def statistics(name, size=7):
        return Statistics.parse(name, {"action": {"q01": [-0.9] * size, "q99": [0.9] * size}}, ("q01", "q99"))

    check_actions(statistics("bridge_orig_then_libero"), "libero", named=False)
    check_actions(statistics("bridge_orig"), "libero", named=True)
    for refused, preset, message in [
        (statistics("bridge_orig"), "libero", "pass dataset=bridge_orig"),
        (statistics("mine", 8), "libero", "8 dimensions"),
        (statistics("mine"), "bridge", "0.9 m"),
    ]:
        with pytest.raises(vp.InputError, match=message):
            check_actions(refused, preset, named=False)


@pytest.mark.parametrize("name", state_formats())
def test_each_state_has_the_size_that_it_declares(name):
    layout, zeros = state_formats()[name], np.zeros((4, 2, 3))
    window = Window(
        images={},
        ee_pos=zeros,
        ee_rpy=zeros,
        gripper=np.ones((4, 2)),
        joints=np.zeros((4, 2, 6)),
        real=np.ones((4, 2), bool),
    )
    assert layout.encode(window).shape == (4, 2, layout.size + 6 * layout.has_joints)


def test_the_grip_is_converted_without_changing_the_reply():
    reply = np.array([0.1, 0, 0, 0, 0, 0, 1.0])
    assert OutputTransform("libero", "1:0")(reply).tolist() == [[0.1, 0, 0, 0, 0, 0, -1]]
    assert reply[-1] == 1


@pytest.mark.parametrize(("binarise", "grips"), [(False, [0.5, 0, -2]), (True, [1, 0, -1])])
def test_a_converted_grip_is_scaled_or_binarised(binarise, grips):
    chunk = np.column_stack([np.zeros((3, 6)), [0.25, 0.5, 1.5]])
    assert OutputTransform("libero", "1:0", binarise)(chunk)[:, -1].tolist() == grips
