"""A fine-tune runs with its own statistics, crop and conventions, or is refused with the option to add."""

import json

import pytest

pytest.importorskip("torch")

from huggingface_hub import hf_hub_download
from local_hub import COMMIT, serving_hub

import vlaprobe as vp
from vlaprobe.adapters.openvla.files import ModelFiles
from vlaprobe.core.errors import InputError

RUN = "openvla-7b+my_data+b16+lr-0.0005+lora-r32+dropout-0.0"
MASK = [True] * 6 + [False]
METRES = {"action": {"q01": [-0.02] * 6 + [0], "q99": [0.03] * 6 + [1], "mask": MASK}, "num_transitions": 9}
LIBERO = {"action": {"q01": [-0.9] * 6 + [0], "q99": [0.9] * 6 + [1], "mask": MASK}}
FROM_BASE = {"_name_or_path": "openvla/openvla-7b"}


def renamed(folder, name):
    (path := folder.path.parent / name).parent.mkdir(parents=True, exist_ok=True)
    folder.path = folder.path.rename(path)
    return path


def settings(name):
    """Return the dataset, the largest step in x, the crop and the action space of the loaded policy."""
    policy = vp.load(f"openvla:{name}")
    return policy.provenance()["dataset"], policy.provenance()["q99"][0], policy.crop, policy.action_space


@pytest.mark.parametrize(
    ("name", "config"),
    [
        (f"{RUN}--image_aug", {}),
        (RUN.replace("my_data", "bridge_orig"), {}),
        (f"models--lab--openvla-finetuned/snapshots/{COMMIT}", {}),
        ("renamed", FROM_BASE),
        ("openvla-7b", FROM_BASE),
        ("renamed", {"transformers_version": "4.57.1"}),
        # Fine-tunes of a LIBERO fine-tune inherit its statistics.
        (RUN, FROM_BASE | {"norm_stats": {"libero_goal": LIBERO}}),
        ("renamed", {"_name_or_path": "runs/first", "norm_stats": {"libero_goal": LIBERO}}),
    ],
)
def test_a_fine_tune_never_runs_on_an_earlier_models_statistics(folder, tmp_path, name, config):
    folder.update("config.json", **config)
    path = renamed(folder, name)
    for options in ("", ",dataset=bridge_orig,crop=true"):
        with pytest.raises(InputError, match=r"without its dataset_statistics.json.*add statistics=FILE"):
            vp.load(f"openvla:{path}{options}")
    (file := tmp_path / "mine.json").write_text(json.dumps({"my_data": METRES}))
    assert settings(f"{path},statistics={file},crop=true") == ("my_data", 0.03, True, "bridge")


def test_the_statistics_in_config_json_can_be_asked_for(folder, tiny):
    folder.update("config.json", **FROM_BASE)
    assert settings(f"{folder.path},statistics={folder.path}/config.json,crop=false") == settings(tiny)


@pytest.mark.parametrize("name", ["renamed", RUN, f"{RUN}--image_aug+other+b8+lr-0.001"])
def test_a_fine_tune_that_does_not_say_whether_to_crop_is_refused(folder, name):
    folder.update("dataset_statistics.json", my_data=METRES)
    assert settings(renamed(folder, f"{RUN}--image_aug--500_chkpt")) == ("my_data", 0.03, True, "bridge")
    with pytest.raises(InputError, match=r"Add crop=true if it was.*or crop=false"):
        settings(renamed(folder, name))
    assert settings(f"{folder.path},crop=false") == ("my_data", 0.03, False, "bridge")


def test_a_recorded_crop_outranks_the_folders_name_and_libero_s_default(folder):
    folder.update("dataset_statistics.json", libero_goal=LIBERO)
    with pytest.raises(InputError, match="crop=true"):
        settings(renamed(folder, RUN))
    folder.update("vlaprobe.json", format=1, crop=False)
    assert settings(renamed(folder, "run--image_aug")) == ("libero_goal", 0.9, False, "libero")
    assert settings(f"{folder.path},crop=true")[2] is True


def test_one_unnamed_set_of_statistics_is_read(folder):
    folder.update("dataset_statistics.json", **METRES)
    assert settings(f"{folder.path},crop=false") == ("finetune", 0.03, False, "bridge")


@pytest.mark.parametrize(("content", "name"), [({"mine": LIBERO}, "mine"), (LIBERO, "finetune")])
def test_a_libero_fine_tune_under_another_name_takes_a_preset(folder, content, name):
    folder.update("dataset_statistics.json", **content)
    with pytest.raises(InputError, match="fine-tuned on LIBERO, add preset=libero"):
        settings(folder.path)
    assert settings(f"{folder.path},preset=libero") == (name, 0.9, True, "libero")


def test_libero_and_bridge_statistics_are_not_taken_for_each_other(folder):
    with pytest.raises(InputError, match="needs a LIBERO fine-tune's statistics"):
        settings(f"{folder.path},preset=libero")
    folder.update("dataset_statistics.json", bridge_orig=METRES, libero_130=LIBERO)
    with pytest.raises(InputError, match="dataset=NAME from: libero_130, bridge_orig"):
        settings(folder.path)


@pytest.mark.parametrize(
    "name",
    [
        "RLinf-OpenVLAOFT-LIBERO-130",
        "Openvla-oft-SFT-libero10-traj1",
        "openvla_oft",
        f"{RUN}--image_aug--parallel_dec--8_acts_chunk",
        "run/lora_adapter",
        f"models--RLinf--RLinf-OpenVLAOFT-Behavior/snapshots/{COMMIT}",
    ],
)
def test_oft_is_known_by_its_name(folder, name):
    ModelFiles.open(renamed(folder, "openvla-oft/microsoft-soft-toys"))
    with pytest.raises(InputError, match="OpenVLA-OFT checkpoint: it is named"):
        ModelFiles.open(renamed(folder, f"other/{name}"))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("config.json", {"architectures": ["OpenVLAOFTForRLActionPrediction"]}),
        ("config.json", {"_name_or_path": "/models/Openvla-oft-SFT-libero10-traj1/"}),
        ("config.json", {"num_action_chunks": 8}),
        ("adapter_config.json", {"base_model_name_or_path": "RLinf/RLinf-OpenVLAOFT-ManiSkill-Base-Main"}),
        ("lora_adapter/adapter_config.json", {}),
        ("modeling_prismatic.py", {"NUM_ACTIONS_CHUNK": 8}),
    ],
)
def test_renamed_oft_is_known_by_its_files(folder, file, content):
    (folder.path / file).parent.mkdir(exist_ok=True)
    folder.update(file, **content)
    with pytest.raises(InputError, match=f"OpenVLA-OFT checkpoint: .*{file}"):
        ModelFiles.open(folder.path)


def test_the_models_code_does_not_change_its_identity(folder, tiny):
    (folder.path / "modeling_prismatic.py").write_text("class OpenVLAForActionPrediction: ...")
    assert vp.load(f"openvla:{folder.path}").provenance() == vp.load(f"openvla:{tiny}").provenance()


@pytest.fixture
def hub(folder, tmp_path):
    with serving_hub(folder.path, tmp_path / "cache") as hub:
        yield hub


def cache_as_transformers_does(folder, source):
    for file in folder.path.iterdir():
        if file.name not in ("dataset_statistics.json", "vlaprobe.json"):
            hf_hub_download(source, file.name)


@pytest.mark.parametrize("suite", [None, "spatial", "object", "goal", "10"])
def test_the_released_models_need_no_option_with_or_without_the_hub(folder, hub, tiny, suite):
    source, expected = "openvla/openvla-7b", settings(tiny)
    if suite:
        source, expected = f"{source}-finetuned-libero-{suite}", (f"libero_{suite}", 0.9, True, "libero")
        folder.update("config.json", **FROM_BASE, norm_stats={f"libero_{suite}": LIBERO})
        folder.update("dataset_statistics.json", **{f"libero_{suite}": LIBERO})
    cache_as_transformers_does(folder, source)
    for hub.failing in ("/", None):
        assert settings(source) == expected
    assert settings(renamed(folder, "local-copy")) == expected


def test_an_outage_does_not_hide_a_fine_tunes_files(folder, hub):
    folder.update("dataset_statistics.json", libero_goal=LIBERO)
    folder.update("vlaprobe.json", crop=False)
    cache_as_transformers_does(folder, "lab/tuned")
    for file in ("dataset_statistics.json", "vlaprobe.json"):
        hub.failing = "/"
        with pytest.raises(InputError, match=f"whether it has {file}, and the hub answered HTTP 503"):
            settings("lab/tuned")
        hub.failing = None
        hf_hub_download("lab/tuned", file)
    hub.failing = "/"
    assert settings("lab/tuned") == ("libero_goal", 0.9, False, "libero")
