"""A played run with every outcome, and with labels, words and messages that look like markup."""

import numpy as np
from support import CUBES, Acts, stay

import vlaprobe as vp

MARKUP = "=</script><script>alert(1)</script> & 5% a_b | [red] $x$ 'q\""
SHAKY = "oracle,noise_mm=20,state_intent=false,label=shaky"


def _breaks(obs):
    if (obs.step == 3).any() and any("red" in text for text in obs.instruction):
        raise RuntimeError(MARKUP)
    return vp.Reply(stay(obs), done=np.asarray(obs.step) > 4)


def awkward_run(path):
    templates = dict(CUBES.templates) | {"paraphrase": (f"{MARKUP} {{object_synonym}} {{destination}}",)}
    suite = CUBES.model_copy(update={"templates": templates})
    options = {"out": path, "episodes": 18, "workers": 1, "progress": False}
    vp.run(["nb-joint", SHAKY], suite, **options)
    return vp.run(Acts(_breaks, label=MARKUP), suite, **options, shard=(0, 2))
