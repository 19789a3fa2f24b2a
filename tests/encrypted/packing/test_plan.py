import pytest

from reticent import InputError
from reticent.encrypted import Converted
from reticent.encrypted.client.predicting import split
from reticent.encrypted.packing.plan import GIB, Plan, make_plan
from tests.encrypted.tiny import random_model

pytestmark = pytest.mark.usefixtures("secure")


def bert_tiny(layers=2):
    return random_model(128, 2, 64, 512, layers)


def test_bert_tiny_needs_no_bootstrap_and_fits_its_budgets():
    plan = make_plan(bert_tiny(), 32, 12 * GIB)
    full = plan.batchings[-1]
    assert (plan.parameters.log_degree, full.layout.rows, full.bootstraps) == (16, 1024, 0)
    assert (full.upload + full.download) / (1024 * 32) < 40_000
    assert "128-bit" in plan.describe()


def test_a_deeper_model_is_bootstrapped_at_most_twice_a_layer():
    plan = make_plan(bert_tiny(4), 32, 64 * GIB)
    assert plan.parameters.can_bootstrap
    assert 0 < plan.batchings[0].bootstraps <= 2 * 4


def test_layouts_that_do_not_fit_are_left_out_and_then_the_model_is_refused():
    plan = make_plan(bert_tiny(), 64, 6 * GIB)
    assert plan.batchings[-1].layout.rows < 512
    assert all(batching.memory <= 6 * GIB for batching in plan.batchings)
    with pytest.raises(InputError, match=r"would need about \d\.\d GiB"):
        make_plan(bert_tiny(), 64, GIB)


def test_the_number_of_rows_chooses_the_layout():
    offered = make_plan(bert_tiny(), 32, 12 * GIB).batchings
    sizes = {n: [b.layout.rows for b in split(n, offered)] for n in (1, 900, 1024, 1025)}
    assert sizes == {1: [1], 900: [1024], 1024: [1024], 1025: [1024, 1]}


def test_a_plan_with_an_insecure_ring_is_refused(converted):
    plan = Plan.model_validate_json(Converted(converted).manifest.plan.model_dump_json())
    with pytest.raises(InputError, match="128-bit"):
        _ = plan.parameters
