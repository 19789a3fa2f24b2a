import pytest
import torch

from reticent.lm import head
from reticent.lm.distillation import TOP, imitating, lessons_from, typical_gap
from reticent.lm.loading import open_checkpoint
from reticent.lm.training import Recipe, fine_tune
from tests.tiny import tiny_model


@pytest.mark.parametrize("family", ["gptj", "gemma2"])
def test_a_lesson_holds_the_teachers_top_tokens_and_the_true_one(family, monkeypatch):
    monkeypatch.setattr(head, "TOP_SLICE", 100)
    teacher, ids = tiny_model(family), [5, 300, 400, 7]
    lesson = lessons_from(teacher, [ids[:2], ids])[1]
    logits = teacher.network(torch.tensor([ids])).logits[0, :-1]
    assert lesson.tokens[:, :TOP].tolist() == logits.topk(TOP).indices.tolist()
    assert lesson.tokens[:, TOP].tolist() == ids[1:]
    torch.testing.assert_close(lesson.logits, logits.gather(1, lesson.tokens))


def test_the_student_nears_the_teacher_on_text_it_never_saw(case):
    checkpoint = open_checkpoint(case.adapter)
    sequences = checkpoint.tokenizer(case.unseen[:120])["input_ids"]
    lessons = lessons_from(checkpoint.load(), sequences)
    student = checkpoint.base.load()
    before = typical_gap(student, sequences[100:], lessons[100:])
    descend, generator = imitating(student, lessons), torch.Generator().manual_seed(0)
    fine_tune(student, sequences[:100], Recipe(6, 3e-3), generator, descend=descend)
    assert typical_gap(student, sequences[100:], lessons[100:]) < 0.6 * before
