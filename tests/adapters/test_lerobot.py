"""Real LeRobot policies with small random weights, saved by LeRobot, against its own evaluation loop."""

import importlib
import json
import shutil

import numpy as np
import pytest
from support import CUBES, Acts, cli, traces_of

pytest.importorskip("lerobot")

import torch
import transformers
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.envs.utils import preprocess_observation
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.processor import bind_relative_anchor
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import vlaprobe as vp
from vlaprobe.adapters.embodiments import EMBODIMENTS, Embodiment, StateFormat
from vlaprobe.testing import assert_conforms

pytestmark = pytest.mark.peers

TOP, WRIST, STATE = "observation.images.top", "observation.images.wrist", "observation.state"
ACT = {"chunk_size": 4, "dim_model": 16, "n_heads": 2, "dim_feedforward": 16, "n_encoder_layers": 1}
PI = {"chunk_size": 4, "n_action_steps": 3, "num_inference_steps": 2, "image_resolution": (28, 28)}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
KINDS = {
    "act": ("act", ACT | {"n_action_steps": 3}),
    "ensembled": ("act", ACT | {"n_action_steps": 1, "temporal_ensemble_coeff": 0.5}),
    "diffusion": (
        "diffusion",
        {"horizon": 8, "n_action_steps": 3, "down_dims": (8, 16), "num_inference_steps": 3},
    ),
    "smolvla": (
        "smolvla",
        {"chunk_size": 4, "n_action_steps": 3, "num_steps": 2, "resize_imgs_with_padding": (32, 32)},
    ),
    "pi0": ("pi0", PI | {"use_relative_actions": True}),
    "pi05": ("pi05", PI),
}


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """A small SmolVLM configuration, with a tokenizer of the suite's words."""
    folder = tmp_path_factory.mktemp("backbone")
    special = {"fake_image_token": "<f>", "global_image_token": "<g>", "image_token": "<i>"}
    words = {word for one in CUBES.instructions()["train"] for word in one.text.split()}
    vocabulary = {word: i for i, word in enumerate(["<pad>", "<unk>", *special.values(), *sorted(words)])}
    core = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", extra_special_tokens=special
    )
    transformers.SmolVLMProcessor(
        transformers.SmolVLMImageProcessor(), tokenizer, transformers.SmolVLMVideoProcessor()
    ).save_pretrained(folder)
    text = VISION | {"hidden_size": 32, "num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 16}
    transformers.SmolVLMConfig(
        text_config=text | {"model_type": "llama", "vocab_size": 256, "pad_token_id": 0},
        vision_config=VISION | {"image_size": 32, "patch_size": 8},
        pad_token_id=0,
    ).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module", autouse=True)
def small_gemmas():
    """The pi0 family's sizes are constants in its source, so only this can shrink them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("pi0", "pi05"):
            module = importlib.import_module(f"lerobot.policies.{name}.modeling_{name}")
            small = module.GemmaConfig(width=16, depth=1, mlp_dim=16, num_heads=8, num_kv_heads=1, head_dim=4)

            def shrunk(config, build=module.PaliGemmaForConditionalGenerationWithPiGemma):
                config.vision_config.update(VISION | {"projection_dim": 16})
                return build(config=config)

            patch.setattr(module, "get_gemma_config", lambda _, small=small: small)
            patch.setattr(module, "PaliGemmaForConditionalGenerationWithPiGemma", shrunk)
        yield


@pytest.fixture(scope="module")
def save(tmp_path_factory, backbone):
    saved = {}

    def save(name, cameras=(TOP, WRIST), state=7, actions=7, empty_cameras=0):
        if (key := (name, cameras, state, actions, empty_cameras)) in saved:
            return saved[key]
        kind, settings = KINDS[name]
        sources = {
            "smolvla": {"vlm_model_name": backbone, "num_vlm_layers": 2, "empty_cameras": empty_cameras}
        }
        sources |= {pi: {"text_tokenizer_name": backbone} for pi in ("pi0", "pi05")}
        config = make_policy_config(
            kind,
            device="cpu",
            input_features={camera: PolicyFeature(FeatureType.VISUAL, (3, 48, 64)) for camera in cameras}
            | {STATE: PolicyFeature(FeatureType.STATE, (state,))},
            output_features={"action": PolicyFeature(FeatureType.ACTION, (actions,))},
            **settings | sources.get(kind, {"pretrained_backbone_weights": None}),
        )
        statistics = {camera: _statistics((3, 1, 1), 0.4, 0.3) for camera in cameras}
        statistics |= {STATE: _statistics(state, 0.1, 0.5), "action": _statistics(actions, 0.001, 0.01)}
        torch.manual_seed(0)
        folder = saved[key] = tmp_path_factory.mktemp(name)
        for part in (
            get_policy_class(kind)(config),
            *make_pre_post_processors(config, dataset_stats=statistics),
        ):
            part.save_pretrained(folder)
        return folder

    return save


def _statistics(shape, middle, spread):
    values = {"mean": middle, "std": spread, "min": middle - spread, "max": middle + spread}
    values |= {"q01": values["min"], "q99": values["max"]}
    return {name: torch.from_numpy(np.full(shape, value, np.float32)) for name, value in values.items()}


def upstream_loop(folder):
    """One episode at a time through `select_action`, with the noise that the adapter takes from `obs.rng`."""
    config = PreTrainedConfig.from_pretrained(folder)
    model = get_policy_class(config.type).from_pretrained(folder, config=config).eval()
    before, after = make_pre_post_processors(config, pretrained_path=folder)
    bind_relative_anchor(model, before)

    def act(obs):
        if obs.step[0] == 0:
            for part in (model, before, after):
                part.reset()
        state = np.hstack([obs.ee_pos, obs.ee_rpy, obs.gripper[:, None]])
        pixels = {"top": obs.images["main"], "wrist": obs.images["wrist"]}
        batch = before(
            preprocess_observation({"pixels": pixels, "agent_pos": state}) | {"task": obs.instruction}
        )
        noise = {}
        if config.type != "act" and obs.step[0] % config.n_action_steps == 0:
            shape = (1, 8, 7) if config.type == "diffusion" else (1, 4, 32)
            noise = {"noise": torch.from_numpy(obs.rng[0].standard_normal(shape, np.float32))}
            torch.manual_seed(int(obs.rng[0].integers(2**63)) if config.type == "diffusion" else 0)
        with torch.inference_mode():
            return after(model.select_action(batch, **noise)).numpy()

    return Acts(act, cameras={"main": (48, 64), "wrist": (48, 64)}, one_at_a_time=True)


def actions_of(policy, **options):
    traces = traces_of(policy, 5, max_steps=7, **options)
    assert [trace.error for trace in traces] == [None] * 5
    return np.array([trace.actions[:7] for trace in traces])


@pytest.mark.parametrize("name", KINDS)
def test_batches_give_the_actions_of_lerobot_s_own_loop(name, save):
    policy, expected = vp.load(f"lerobot:{save(name)},preset=bridge"), actions_of(upstream_loop(save(name)))
    assert not policy.one_at_a_time
    assert np.abs(expected[0] - expected[1]).max() > 1e-5
    # Denoising amplifies the rounding of a batch, and of a pixel that it moves. Actions are about 0.01.
    tolerance = 5e-5 if name == "diffusion" else 2e-6
    np.testing.assert_allclose(actions_of(policy, batch=2, workers=2), expected, atol=tolerance, rtol=0)
    assert_conforms(policy, steps=4)


def test_select_action_serves_one_episode_at_a_time(save):
    policy = vp.load(f"lerobot:{save('ensembled')},preset=bridge,batched=false")
    np.testing.assert_array_equal(
        actions_of(policy, workers=2), actions_of(upstream_loop(save("ensembled")), workers=2)
    )
    assert_conforms(f"lerobot:{save('diffusion')},preset=bridge,batched=false", steps=4)


def renaming(folder, tmp_path, **cameras):
    """Copy a checkpoint, and give its preprocessor a `rename_map` from these cameras to the model's keys."""
    folder = shutil.copytree(folder, tmp_path / "renamed")
    steps = json.loads((folder / "policy_preprocessor.json").read_text())
    step = next(step for step in steps["steps"] if "rename_map" in step["config"])
    step["config"]["rename_map"] = {f"observation.images.{old}": new for old, new in cameras.items()}
    (folder / "policy_preprocessor.json").write_text(json.dumps(steps))
    return folder


@pytest.mark.parametrize(
    ("empty_cameras", "renames", "options"),
    [
        (0, {"left_wrist": WRIST}, ""),
        (0, {"arm": WRIST}, ""),
        (0, {"front": TOP}, ""),
        (1, {}, ""),
        (0, {}, f",image_key={TOP}"),
        (0, {}, f",wrist_key={WRIST}"),
    ],
)
def test_smolvla_gets_both_cameras_however_they_are_named(save, tmp_path, empty_cameras, renames, options):
    folder = save("smolvla", empty_cameras=empty_cameras)
    policy = vp.load(f"lerobot:{renaming(folder, tmp_path, **renames)},preset=bridge{options}")
    np.testing.assert_allclose(actions_of(policy), actions_of(upstream_loop(folder)), atol=2e-6, rtol=0)


def test_a_new_embodiment_names_its_cameras_and_its_state(save, monkeypatch):
    cameras = {"main": TOP, "wrist": "observation.images.arm", "side": "observation.images.side"}
    lab = Embodiment(
        EMBODIMENTS["bridge"].conventions | {"state": "position"},
        states={"position": StateFormat(lambda obs: obs.ee_pos, 3)},
        camera_keys={"lerobot": cameras},
    )
    monkeypatch.setitem(EMBODIMENTS, "lab", lab)
    policy = vp.load(f"lerobot:{save('act', tuple(cameras.values()), state=3)},preset=lab")
    assert policy.provenance()["image_keys"] == cameras
    policy = vp.load(f"lerobot:{save('act', (TOP, cameras['wrist']), state=3)},preset=lab")
    assert np.isfinite(actions_of(policy)).all()


def test_an_empty_camera_gets_no_view(save):
    policy = vp.load(f"lerobot:{save('smolvla', cameras=(WRIST,), empty_cameras=1)},preset=bridge")
    assert policy.provenance()["image_keys"] == {"wrist": WRIST}


def test_a_camera_is_left_out_only_if_the_data_lacked_it_or_the_user_says_so(save, tmp_path):
    one, two, three = keys = tuple(f"observation.images.camera{i}" for i in (1, 2, 3))
    folder = renaming(save("smolvla", cameras=keys), tmp_path, wrist=two)
    name = f"lerobot:{folder},preset=bridge"
    for options in ("", f",image_key={one}"):
        with pytest.raises(vp.InputError, match="which camera is which"):
            vp.load(name + options)
    assert vp.load(f"{name},image_key={one},wrist_key=none").provenance()["image_keys"] == {"main": one}
    (file,) = folder.glob("policy_preprocessor*.safetensors")
    save_file({key: value.clone() for key, value in load_file(file).items() if three not in key}, file)
    assert vp.load(name).provenance()["image_keys"] == {"main": one, "wrist": WRIST}


def test_the_command_runs_a_libero_checkpoint_on_the_panda_under_its_renamed_cameras(save, tmp_path):
    folder = renaming(save("act", state=8), tmp_path, image=TOP, image2=WRIST)
    result = cli(
        "run", f"lerobot:{folder},preset=libero", "--out", tmp_path / "run", "--episodes", 1, "--max-steps", 4
    )
    assert result.exit_code == 0, result.output
    trace = vp.open(tmp_path / "run").trace("train/0")
    assert (trace.step_seconds, trace.joints.shape[1]) == (0.05, 9)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ({}, "", "add preset=bridge"),
        ({}, ",preset=droid", "actions have 7 values, and droid actions 8"),
        ({}, ",preset=bridge,image_key=side", "valid: observation.images.top"),
        ({}, f",preset=bridge,image_key={TOP},wrist_key=none", "also needs observation.images.wrist"),
        ({}, f",preset=bridge,image_key={TOP},wrist_key={TOP}", "two different cameras"),
        ({"state": 8}, ",preset=bridge", "state=bridge_padded or state=simpler"),
        ({"cameras": (TOP, "observation.images.side")}, ",preset=bridge", "which camera is which"),
    ],
)
def test_what_the_checkpoint_leaves_open_is_asked(save, shape, options, message):
    with pytest.raises(vp.InputError, match=message):
        vp.load(f"lerobot:{save('act', **shape)}{options}")


@pytest.mark.parametrize("name", ["act", "pi0"])
def test_damaged_weights_are_refused_and_never_left_random(name, save, tmp_path):
    folder = shutil.copytree(save(name), tmp_path / "damaged")
    weights = folder / "model.safetensors"
    tensors = {key: value.clone() for key, value in load_file(weights).items()}
    save_file(dict(list(tensors.items())[1:]), weights)
    with pytest.raises(vp.InputError, match=r"[Mm]issing key"):
        vp.load(f"lerobot:{folder},preset=bridge")
    vp.load(f"lerobot:{folder},preset=bridge,strict=false")
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(vp.InputError, match="LeRobot"):
        vp.load(f"lerobot:{folder},preset=bridge")
