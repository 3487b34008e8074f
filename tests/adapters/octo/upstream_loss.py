"""Run by upstream's interpreter: `upstream_loss.py FOLDER` loads it, and scores the `batch.npz` beside it."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import transformers
from flax import traverse_util
from octo.model.octo_model import OctoModel

folder = Path(sys.argv[1])
batch = traverse_util.unflatten_dict(dict(np.load(folder.with_name("batch.npz"))), sep="/")
# The fixtures name t5-base, but hold a shrunk one.
t5 = transformers.T5Config(**json.loads(folder.with_name("t5.json").read_text()))
mock.patch("transformers.AutoConfig.from_pretrained", return_value=t5).start()
mock.patch("transformers.AutoTokenizer.from_pretrained").start()

model = OctoModel.load_pretrained(str(folder))
bound = model.module.bind({"params": model.params}, rngs={"dropout": np.zeros(2, np.uint32)})
real = batch["observation"]["timestep_pad_mask"]
outputs = bound.octo_transformer(batch["observation"], batch["task"], real, train=False)
with mock.patch("octo.model.components.action_heads.jax") as jax:
    jax.random.split.return_value = None, None
    jax.random.randint.return_value, jax.random.normal.return_value = batch.get("times"), batch.get("noise")
    loss, _ = bound.heads["action"].loss(
        outputs, batch["action"], real, batch["action_pad_mask"], train=False
    )
print(float(loss))
