import numpy as np
import pytest

from reticent.files.records import read_records
from reticent.lm.tokens import Framing
from reticent.membership.calibration import Calibration
from reticent.membership.cohort import FOLDS, assemble
from tests.tiny import sentences, tiny_tokenizer


@pytest.fixture(scope="module")
def cohort():
    files = {
        "member": read_records(sentences(200, 1)),
        "non-member": read_records(sentences(200, 2)),
    }
    chosen = {role: file.records for role, file in files.items()}
    return assemble(files, chosen, tiny_tokenizer(), Framing(False), 64, 0)


def test_a_predictable_shift_is_removed_and_the_members_lift_is_left(cohort):
    rng = np.random.default_rng(0)
    base = -rng.uniform(1, 8, len(cohort.owners))
    is_member = cohort.members[cohort.owners]
    target = base + 0.5 * base + rng.normal(0.3 * is_member, 0.3)
    calibration, z = Calibration(cohort, target, {"base": base}), np.zeros(len(target))
    for fold in range(FOLDS):
        mean, deviation = calibration.expect(fold)
        z[calibration.folds == fold] = (target[calibration.folds == fold] - mean) / deviation
    assert (z[~is_member].mean(), z[~is_member].std()) == pytest.approx((0, 1), abs=0.2)
    assert z[is_member].mean() == pytest.approx(1, abs=0.2)


def test_fits_see_no_member_nothing_of_their_fold_and_no_reference_of_the_other_half(cohort):
    base, target, trained = np.random.default_rng(0).normal(size=(3, len(cohort.owners)))
    folds, known = cohort.folds[cohort.owners], cohort.non_members[cohort.owners]

    def expected(target, trained):
        return np.stack(Calibration(cohort, target, {"distilled": trained, "base": base}).expect(0))

    before = expected(target, trained)
    assert expected(target + (~known | (folds == 0)), trained + folds % 2) == pytest.approx(before)
    assert expected(target + (folds == 2), trained) != pytest.approx(before)


def test_tokens_that_never_vary_get_a_small_spread_and_not_none(cohort):
    rng = np.random.default_rng(0)
    base = -rng.uniform(1, 8, len(cohort.owners))
    target = np.where(base > -3, 0, base + rng.normal(0, 2, len(base)))
    assert Calibration(cohort, target, {"base": base}).expect(0).deviation.min() > 0.01
