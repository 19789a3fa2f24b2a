"""Fine-tunes to audit. They are trained with transformers and peft alone, as a user's would be."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from reticent.demo import made_up_people

DISTILGPT2 = "distilbert/distilgpt2"
PYTHIA = "EleutherAI/pythia-14m"
SMOLLM_BASE = "HuggingFaceTB/SmolLM2-135M"
SMOLLM = f"{SMOLLM_BASE}-Instruct"
FILES = ("members", "non-members", "similar")


@dataclass(frozen=True)
class Case:
    data: str
    epochs: int
    learning_rate: float
    rank: int | None  # none: a full fine-tune
    alpha: int = 16
    model: str = DISTILGPT2
    trained: int = 400  # of which `audited` are audited
    audited: int = 400
    block: int | None = None  # cut the running text into records of this many tokens
    batch: int = 8


LARGE = {"block": 23, "trained": 25_000, "audited": 25_000, "batch": 32}
SPV_SIZES = {
    "": {"block": 128, "trained": 300, "audited": 300},
    "-small": {"block": 40, "trained": 200, "audited": 200, "model": PYTHIA},
}
CASES = {
    "short": Case("agnews", 4, 1e-3, 8, model=PYTHIA, block=16),
    "masked": Case("tofu", 2, 1e-3, 4, 8, model=PYTHIA, trained=1000, audited=200),
    "full": Case("wikitext", 1, 1e-4, None, model=PYTHIA, trained=200, audited=200),
    "template": Case("patients", 5, 2e-3, 8, trained=200, audited=200),
    "template-small": Case("patients", 5, 2e-3, 8, model=PYTHIA, trained=200, audited=200),
    # Light training, of which the published attacks see little
    "light-lora": Case("agnews", 1, 2e-4, 8, trained=2000, audited=2000),
    "light-full": Case("agnews", 1, 5e-6, None, trained=2000, audited=2000),
    "light-full-wiki": Case("wikitext", 1, 2e-5, None, trained=2000, audited=2000, block=32),
    "light-full-tofu": Case("tofu", 1, 1e-5, None, model=SMOLLM_BASE, trained=1000, audited=1000),
    "light-full-small": Case("wikitext", 1, 1e-5, None, model=PYTHIA, block=24),
    "light-full-4000": Case(
        "xsum", 1, 1e-5, None, model=PYTHIA, trained=2000, audited=2000, block=16
    ),
    "large-lora": Case("mixed", 1, 5e-4, 8, **LARGE),
    "large-full": Case("mixed", 1, 2e-5, None, **LARGE),
    "large-small": Case("mixed", 1, 1e-3, 8, model=PYTHIA, **LARGE),
    "chat": Case("tofu chat", 2, 3e-4, 8, model=SMOLLM, trained=40, audited=40),
    # SPV-MIA's recipe, and the same at a size for a laptop
    **{
        f"spv-{data}{size}": Case(data, 10, 1e-4, 64, **settings)
        for data in ("wikitext", "agnews", "xsum")
        for size, settings in SPV_SIZES.items()
    },
}


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def texts(data, name):
    if name == "patients":
        rng = random.Random(1)
        return [
            f"Patient {one.name} of {one.town} is insured under {one.code}-{rng.randrange(100)}."
            for one in made_up_people(600, rng)
        ]
    if name == "mixed":
        more = (data / "wikitext2/train-first-1mb.txt").read_text(encoding="utf-8").splitlines()
        return [
            text for each in ("agnews", "xsum", "wikitext") for text in texts(data, each)
        ] + more
    if name == "wikitext":
        lines = (data / "wikitext2/valid.txt").read_text(encoding="utf-8").splitlines()
        return [line.strip() for line in lines if len(line.split()) > 30]
    return [
        row["text"] for row in read_jsonl(data / name / "articles.jsonl") if row["text"].strip()
    ]


def rows(data, case, tokenizer):
    name, _, form = case.data.partition(" ")
    if name == "tofu":
        pairs = {r["question"]: r["answer"] for r in read_jsonl(data / "tofu/retain.jsonl")}.items()
        if form != "chat":
            return [{"prompt": question, "completion": answer} for question, answer in pairs]
        roles = ("user", "assistant")
        return [
            {"messages": [{"role": r, "content": c} for r, c in zip(roles, pair, strict=True)]}
            for pair in pairs
        ]
    if size := case.block:
        ids = tokenizer("\n".join(texts(data, name)), verbose=False)["input_ids"]
        found = [tokenizer.decode(ids[at : at + size]) for at in range(0, len(ids) - size, size)]
    else:
        found = [" ".join(text.split()[:45]) for text in texts(data, name)]
    return [{"text": text} for text in dict.fromkeys(found)]


def example(row, tokenizer):
    """Token ids and labels. Prompts are masked."""
    if "messages" in row:
        render = {"tokenize": False}
        prompt = tokenizer.apply_chat_template(
            row["messages"][:1], add_generation_prompt=True, **render
        )
        text = tokenizer.apply_chat_template(row["messages"], **render)
    else:
        prompt = row["prompt"] + "\n" if "prompt" in row else ""
        text = prompt + row.get("completion", row.get("text")) + tokenizer.eos_token
    ids, masked = tokenizer(text)["input_ids"], len(tokenizer(prompt)["input_ids"])
    return torch.tensor(ids), torch.tensor([-100] * masked + ids[masked:])


def build(name, data, scratch):
    """The case's folder, with its three files and `model/`; trained unless it is already there."""
    case, folder = CASES[name], Path(scratch) / name
    if (folder / "model").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = AutoTokenizer.from_pretrained(case.model)
    pool = rows(data, case, tokenizer)
    random.Random(name).shuffle(pool)
    for file, start in zip(FILES, (0, case.trained, case.trained + case.audited), strict=True):
        chosen = pool[start : start + case.audited]
        (folder / f"{file}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))
    model = train(case, [example(row, tokenizer) for row in pool[: case.trained]])
    model.save_pretrained(folder / "draft")
    (folder / "draft").rename(folder / "model")
    return folder


def train(case, examples):
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(case.model, dtype=torch.float32).to(device)
    if case.rank:
        lora = LoraConfig(
            task_type="CAUSAL_LM", r=case.rank, lora_alpha=case.alpha, target_modules="all-linear"
        )
        model = get_peft_model(model, lora)
    optimiser = torch.optim.AdamW(
        [w for w in model.parameters() if w.requires_grad], case.learning_rate
    )
    pad = torch.nn.utils.rnn.pad_sequence
    model.train()
    for _ in range(case.epochs):
        for step in torch.randperm(len(examples)).split(case.batch):
            ids, labels = zip(*(examples[index] for index in step), strict=True)
            model(
                pad(ids, True).to(device), labels=pad(labels, True, -100).to(device)
            ).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            optimiser.zero_grad()
    return model
