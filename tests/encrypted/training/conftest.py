import shutil

import pytest

from reticent import encrypted
from tests.encrypted.tiny import altered, random_model, reviews, tiny_bert

SHORT = {"steps": 3, "batch": 8, "rank": 1, "rate": 0.1, "truncate": True}


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """A small model without a head. Its weights are random, so that texts' states differ."""
    folder = tmp_path_factory.mktemp("headless")
    bert = tiny_bert(folder / "bert", hidden_size=8, intermediate_size=16)
    settings = {"max_tokens": 8, "truncate": True, "steps": 1}
    encrypted.convert(bert, reviews(300), out=folder / "a", **settings)
    model = random_model(8, 2, 4, 16, outputs=0).mapped(lambda a: a.astype("float32"))
    limits = {"activation_limits": [1e3, 1e3], "feature_bound": 32}
    return altered(folder / "a", folder / "b", lambda _: model, **limits)


@pytest.fixture(scope="session")
def fresh_keys(converted, tmp_path_factory):
    return encrypted.keygen(converted, tmp_path_factory.mktemp("client") / "keys", train=True)


@pytest.fixture
def keys(fresh_keys, tmp_path):
    return shutil.copytree(fresh_keys, tmp_path / "keys")


@pytest.fixture
def client(converted, keys, url, token):
    return encrypted.Client(converted, keys, server=url, token=token)
