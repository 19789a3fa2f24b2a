import pytest

from reticent import encrypted
from reticent.encrypted.client import predicting, training
from reticent.encrypted.packing import plan
from tests.encrypted.serving import in_thread
from tests.encrypted.tiny import (
    MAX_TOKENS,
    altered,
    reviews,
    tiny_bert,
    use_insecure_rings,
    with_traps,
)

_SECURE = {name: getattr(plan, name) for name in ("Parameters", "_smallest_parameters")}


@pytest.fixture(autouse=True, scope="session")
def _small_and_quick():
    with pytest.MonkeyPatch.context() as patch:
        use_insecure_rings(patch.setattr)
        patch.setattr(plan, "_PROCESS_BYTES", 1 << 20)
        for module in predicting, training:
            patch.setattr(module, "_POLL_SECONDS", 0.05)
        yield


@pytest.fixture
def secure(monkeypatch):
    """The rings that users get."""
    for name, value in _SECURE.items():
        monkeypatch.setattr(plan, name, value)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def converted(bert, tmp_path_factory):
    """A classifier of the reviews, which a trap word sends far out of range."""
    folder, rows = tmp_path_factory.mktemp("converted"), reviews(2000)
    encrypted.convert(bert, rows, train=rows, out=folder / "a", max_tokens=MAX_TOKENS, steps=40)
    return altered(folder / "a", folder / "b", with_traps)


@pytest.fixture(scope="session")
def keys(converted, tmp_path_factory):
    return encrypted.keygen(converted, tmp_path_factory.mktemp("client") / "keys")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def token(state):
    return encrypted.issue_token(state, "ada")


@pytest.fixture
def url(converted, state, token):
    with in_thread(converted, state) as url:
        yield url


@pytest.fixture
def predict(converted, keys, url, token):
    def predict(texts, **settings):
        settings = {"server": url, "token": token} | settings
        return encrypted.Client(converted, keys, **settings).predict(texts)

    return predict
