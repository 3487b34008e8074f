"""What loads, and what is refused with its cause."""

import json
import math
import shutil
import sys

import numpy as np
import pytest

pytest.importorskip("torch")

from vlaprobe.adapters.checkpoints import Checkpoint
from vlaprobe.adapters.octo import Octo, storage
from vlaprobe.core.errors import InputError

from . import files
from .files import FIXTURES, arguments, editing, golden_cases, weights_file

PARAMETERS = {"small": 136_670_604, "base": 202_458_636}
BLOCK = "octo_transformer/BlockTransformer_0/Transformer_0/encoderblock_10"


@pytest.fixture
def folder(tmp_path):
    return files.copy_fixture("finetune", tmp_path)


def use_store(folder, kind):
    shutil.rmtree(folder / "4999")
    shutil.copytree(FIXTURES / "orbax" / kind / "4999", folder / "4999")
    return folder / "4999/default"


def assert_gives_the_golden(model):
    case = golden_cases("finetune")["basic"]
    np.testing.assert_allclose(model.predict(**arguments([case]))[0], case["actions"], atol=2e-3)


@pytest.mark.parametrize("size", PARAMETERS)
def test_released_sizes_have_upstreams_names_and_counts(tmp_path, size):
    folder = files.copy_fixture("tiny", tmp_path)
    shapes = files.configure_full_size(folder, size)
    assert shapes.keys() == storage.read_msgpack(weights_file(folder)).keys()
    assert len(shapes) == 366
    assert sum(map(math.prod, shapes.values())) == PARAMETERS[size]


@pytest.mark.peers
@pytest.mark.parametrize("size", PARAMETERS)
def test_released_sizes_load_from_files(load, tmp_path, size):
    model = load(files.write_full_size(tmp_path, size), dtype="auto")
    assert sum(value.numel() for value in model.backend.network.parameters()) == PARAMETERS[size]
    assert np.isfinite(model.predict(**arguments([golden_cases("tiny")["two_cameras"]]))).all()


def test_a_store_written_by_orbax_0_12(load, folder):
    use_store(folder, "ocdbt")
    assert_gives_the_golden(load(folder))


@pytest.mark.parametrize("kind", ["zarr3", "folders", "placeholders"])
def test_orbaxs_other_stores(kind):
    weights = storage.read_weights(Checkpoint.open(FIXTURES / "orbax" / kind), "4999")
    original = storage.read_msgpack(weights_file(FIXTURES / "finetune"))
    assert sorted(weights) == ["heads_action/mean_proj/bias", "heads_action/mean_proj/kernel"]
    for name, array in weights.items():
        np.testing.assert_array_equal(array, original[name])


@pytest.mark.parametrize("kind", ["ocdbt", "zarr3", "folders", "placeholders"])
@pytest.mark.parametrize("harm", ["delete", "cut"])
def test_a_harmed_store_is_never_read_as_zeros(load, folder, kind, harm):
    data = [path for path in use_store(folder, kind).rglob("*") if path.is_file()]
    largest = max(data, key=lambda path: path.stat().st_size)
    largest.unlink() if harm == "delete" else largest.write_bytes(largest.read_bytes()[:1000])
    with pytest.raises(InputError, match="cut off or damaged"):
        load(folder)


def test_the_latest_step_is_chosen_by_number(load, folder):
    (folder / "state").mkdir()
    (folder / "state/checkpoint").write_text("the optimiser's")
    shutil.copytree(folder / "4999", folder / "10000")
    assert (load(folder).step, load(folder, step=4999).step) == (10000, 4999)
    with pytest.raises(InputError, match="valid: 4999, 10000"):
        load(folder, step=5)


NEEDED = ["config.json", "dataset_statistics.json", "example_batch.msgpack", "4999/default/checkpoint"]


@pytest.mark.parametrize("name", NEEDED)
@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (lambda content: content[: len(content) // 2], "cut off"),
        (lambda content: b"", "cut off"),
        (lambda content: b"7", "damaged|JSON object"),
    ],
)
def test_a_harmed_file_is_named(load, folder, name, harm, cause):
    (folder / name).write_bytes(harm((folder / name).read_bytes()))
    with pytest.raises(InputError, match=f"{name}.*({cause})"):
        load(folder)


@pytest.mark.parametrize("name", NEEDED)
def test_an_absent_file_is_refused(load, folder, name):
    (folder / name).unlink()
    with pytest.raises(InputError, match=f"has no ({name}|weights)"):
        load(folder)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({f"{BLOCK}/LayerNorm_1/bias": None}, f"missing: {BLOCK}/LayerNorm_1/bias"),
        ({f"{files.T5}/shared/embedding": None}, "shared/embedding is missing"),
        ({"heads_value/kernel": np.ones(2, np.float32)}, "unexpected: heads_value/kernel"),
        ({f"{BLOCK}/LayerNorm_1/bias": np.ones(1, np.float32)}, r"is \[1\], not \[24\]"),
        ({f"{BLOCK}/LayerNorm_1/bias": np.full(24, np.nan, np.float32)}, "LayerNorm_1/bias .* not finite"),
    ],
)
def test_tensors_that_do_not_fit(load, folder, change, cause):
    with editing(weights_file(folder)) as weights:
        for name, array in change.items():
            weights.pop(name) if array is None else weights.update({name: array})
    with pytest.raises(InputError, match=cause):
        load(folder)


def test_t5_without_one_of_its_blocks_is_refused(load, folder):
    with editing(weights_file(folder)) as weights:
        for name in [name for name in weights if f"{files.T5}/encoder/block/1/" in name]:
            del weights[name]
    with pytest.raises(InputError, match=r"missing: .*block/1/"):
        load(folder)


PRIMARY = "model.observation_tokenizers.primary"


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("model.heads.action.name", "UNetDDPMActionHead", "UNetDDPMActionHead"),
        ("model.heads.action.name", "DiscreteActionHead", "DiscreteActionHead"),
        ("model.heads.action.kwargs.readout_key", "obs", "readout_key='obs'"),
        ("model.heads.action.kwargs.surprise", 1, "surprise"),
        (f"{PRIMARY}.kwargs.encoder.name", "ResNet26FILM", "ResNet26FILM"),
        (f"{PRIMARY}.kwargs.encoder.kwargs.use_film", True, "use_film"),
        (f"{PRIMARY}.kwargs.encoder.kwargs.img_norm_type", "imagenet", "img_norm_type"),
        (f"{PRIMARY}.kwargs.use_token_learner", True, "use_token_learner"),
        (f"{PRIMARY}.kwargs.obs_stack_keys", ["image_top"], "reads no image"),
        (f"{PRIMARY}.kwargs.obs_stack_keys", ["("], "obs_stack_keys"),
        (f"{PRIMARY}.args", [1], "keyword arguments"),
        ("model.observation_tokenizers.proprio.kwargs.discretize", True, "discretize"),
        ("model.observation_tokenizers.proprio.kwargs.obs_keys", ["timestep"], "timestep"),
        ("model.task_tokenizers.language.kwargs.encoder", "bert-base-uncased", "bert-base-uncased"),
        ("model.transformer_kwargs.num_layers", 12, "missing: .*encoderblock_11"),
        ("text_processor.name", "MuseEmbedding", "MuseEmbedding"),
        ("text_processor.kwargs.encode_with_model", True, "encode_with_model"),
        ("text_processor", None, "no text_processor"),
        ("model", None, "model"),
    ],
)
def test_unsupported_configurations_are_named(load, folder, path, value, cause):
    with editing(folder / "config.json") as config:
        *parents, last = path.split(".")
        for parent in parents:
            config = config[parent]
        config[last] = value
    with pytest.raises(InputError, match=cause):
        load(folder)


def test_a_module_named_in_the_configuration_is_not_imported(load, folder, monkeypatch):
    (folder / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(folder)
    with editing(folder / "config.json") as config:
        config["model"]["heads"]["action"].update(module="planted", name="MSEActionHead")
    assert_gives_the_golden(load(folder))


def test_a_tokenizer_beside_the_weights_needs_no_hub(folder, tokenizer):
    with editing(folder / "config.json") as config:
        config["text_processor"]["kwargs"]["tokenizer_name"] = "someone/other-vocabulary"
    with pytest.raises(InputError, match=r"someone/other-vocabulary.*tokenizer=FILE"):
        Octo.load(folder)
    assert_gives_the_golden(Octo.load(folder, tokenizer=tokenizer.parent))
    shutil.copy(tokenizer, folder)
    assert_gives_the_golden(Octo.load(folder))


def test_bounds_normalization_is_read_from_the_fine_tunes_own_settings(load, folder):
    settings = {"dataset_kwargs": {"action_proprio_normalization_type": "bounds"}}
    (folder / "finetune_config.json").write_text(json.dumps(settings))
    model, case = load(folder), golden_cases("finetune")["basic"]
    entry = json.loads((folder / "dataset_statistics.json").read_text())

    def stretched(values, part):
        low, high = (np.array(entry[part][bound]) for bound in ("p01", "p99"))
        return low + (values + 1) / 2 * (high - low)

    within = case | {"proprio_raw": case["proprio_raw"] * 0 + entry["proprio"]["mean"]}  # normalises to 0
    normal = load(folder, normalization="normal")
    expected = normal.normalization.normalize(
        normal.predict(**arguments([within])), normal.action_statistics()
    )
    actions = model.predict(**arguments([case | {"proprio_raw": stretched(np.zeros((1, 14)), "proprio")}]))
    np.testing.assert_allclose(actions, stretched(expected, "action"), atol=1e-4)


def test_without_upstream_the_jax_backend_says_what_to_install(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(InputError, match=r"github\.com/octo-models/octo"):
        load(FIXTURES / "legacy", backend="jax")


def test_a_steps_own_folder_is_pointed_to_the_one_above(load, folder):
    with pytest.raises(InputError, match="folder above it, with step=4999"):
        load(folder / "4999")


@pytest.mark.parametrize(("content", "cause"), [("{", "cut off"), ('{"vla": 1}', "not an Octo checkpoint")])
def test_a_bad_configuration_is_named_once(load, folder, content, cause):
    (folder / "config.json").write_text(content)
    with pytest.raises(InputError, match=cause) as refusal:
        load(folder)
    assert str(refusal.value).count("config.json") == 1
