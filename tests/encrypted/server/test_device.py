import logging

from reticent.ckks import best_device
from reticent.encrypted import simulate
from tests.encrypted.tiny import reviews


def test_the_server_uses_a_gpu_if_there_is_one(predict, converted, caplog):
    texts = reviews(3, seed=1)
    with caplog.at_level(logging.INFO, "reticent.server"):
        found = predict(texts)
    assert f"on the {'GPU' if best_device() == 'cuda' else 'CPU'}" in caplog.text
    assert [p.label for p in found] == [p.label for p in simulate(converted, texts)]
