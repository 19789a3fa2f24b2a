import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import DataCollatorForLanguageModeling, Trainer, TrainingArguments

import reticent
from tests.launching import torchrun
from tests.report.test_stored import keys_lost
from tests.tiny import sentences, tiny_model

MEMBERS, OTHERS = sentences(40, 7), sentences(40, 8)
EACH_RANK = """
import json, os, sys
from pathlib import Path
import reticent
from tests.membership.test_callback import MEMBERS, OTHERS, trainer_for

folder = Path(sys.argv[1])
callback = reticent.AuditCallback(MEMBERS, OTHERS, out=folder / "leak")
trainer = trainer_for(folder / "run", [callback], lora=True)
trainer.train()
assert trainer.args.world_size == 2
(folder / os.environ["RANK"]).write_text(json.dumps(callback.history))
"""


def trainer_for(folder, callbacks, lora=False):
    model = tiny_model("llama", hidden_size=64, attention_dropout=0.1)
    tokenizer, network = model.tokenizer, model.network.requires_grad_()
    tokenizer.pad_token = tokenizer.eos_token
    if lora:
        network = get_peft_model(network, LoraConfig(target_modules="all-linear"))
    arguments = TrainingArguments(
        folder,
        max_steps=30,
        learning_rate=3e-3,
        eval_strategy="steps",
        eval_steps=15,
        save_steps=15,
        eval_on_start=not lora,
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    return Trainer(
        network,
        arguments,
        DataCollatorForLanguageModeling(tokenizer, mlm=False),
        *([tokenizer(text) for text in texts] for texts in (MEMBERS, OTHERS)),
        processing_class=tokenizer,
        callbacks=callbacks,
    )


def test_leakage_is_followed_and_training_goes_as_without(tmp_path):
    callback = reticent.AuditCallback(iter(MEMBERS), OTHERS, out=tmp_path / "leak")
    watched = trainer_for(tmp_path / "a", [callback])
    watched.train()
    plain = trainer_for(tmp_path / "b", [])
    plain.train()
    assert all(map(torch.equal, watched.model.parameters(), plain.model.parameters()))
    report = json.loads((tmp_path / "leak/report.json").read_text())
    assert not keys_lost("training", report)
    history = report["history"]
    assert [point["finding"] for point in history] == ["no leak found", "leak", "leak"]
    losses = [entry["eval_loss"] for entry in plain.state.log_history if "eval_loss" in entry]
    assert [point["validation_loss"] for point in history] == losses
    assert (
        watched.evaluate()["eval_weights_tpr"] == history[2]["attacks"]["weights"]["tpr"]["value"]
    )
    assert sorted(path.name for path in (tmp_path / "leak").iterdir()) == [
        "report.html",
        "report.json",
    ]
    assert "Leakage against validation loss" in (tmp_path / "leak/report.html").read_text()


def test_a_resumed_run_goes_on_with_its_report_and_a_new_run_may_not(tmp_path):
    def train(checkpoint=None):
        callback = reticent.AuditCallback(MEMBERS, OTHERS, out=tmp_path / "leak")
        trainer_for(tmp_path / "run", [callback], lora=True).train(checkpoint)
        return [(point["step"], point["finding"]) for point in callback.history]

    assert train() == train(str(tmp_path / "run/checkpoint-15")) == [(15, "leak"), (30, "leak")]
    with pytest.raises(reticent.InputError, match="nothing is overwritten"):
        train()


def test_two_ranks_follow_one_history_and_the_first_writes_it(tmp_path):
    (tmp_path / "program.py").write_text(EACH_RANK)
    done = torchrun(tmp_path / "program.py", tmp_path)
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert first == second == json.loads((tmp_path / "leak/report.json").read_text())["history"]
    assert [(point["step"], point["finding"]) for point in first] == [(15, "leak"), (30, "leak")]


def test_bad_files_fail_before_training(tmp_path):
    with pytest.raises(reticent.InputError, match="too few records"):
        reticent.AuditCallback(MEMBERS, OTHERS[:3], out=tmp_path)
