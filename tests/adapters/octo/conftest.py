import functools

import pytest


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    from .files import write_number_tokenizer

    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    write_number_tokenizer(path)
    return path


@pytest.fixture(scope="session")
def load(tokenizer):
    from vlaprobe.adapters.octo import Octo

    return functools.partial(Octo.load, tokenizer=tokenizer)


@pytest.fixture(scope="session")
def models(load):
    """The fixture checkpoints by name, each loaded once."""
    from .files import FIXTURES

    return functools.cache(lambda name: load(FIXTURES / name))
