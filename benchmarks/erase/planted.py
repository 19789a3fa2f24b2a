"""Plant secrets in a model, erase half, and attack those beside secrets that it never saw."""

import random
import time
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.erase import common
from reticent.editing.methods import choose_method
from reticent.extraction.attacks import ATTACKS, choose_attacks
from reticent.extraction.controls import made_up_word
from reticent.extraction.damage import Damage
from reticent.files.facts import Fact, cut
from reticent.files.work import WorkFolder
from reticent.lm.batches import Batch
from reticent.lm.loading import open_checkpoint
from reticent.lm.passages import Passage, score_answers

FIRST_NAMES = """Aaron Bianca Caleb Daria Ethan Farah Gavin Helen Isaac Joan Kurt Lena Miles Naomi
Omar Priya Rafael Sonia Trevor Una Victor Wendy Xavier Yusuf Zara Arthur Beth Colin Diana Emil
Freya George Holly Igor Jade Keith Lucy Martin Nadia Otto""".split()
SURNAMES = """Archer Bishop Carver Dalton Eaton Fleming Gordon Holt Ingram Joyce Kemp Lambert Mercer
Norris Osborne Porter Quigley Reeves Sutton Thorne Upton Vaughn Webb Yates Zhang Ames Burke Cole
Drake Estrada Flynn Grant Hale Iqbal Jarvis Khan Lowe Moss Neal Okafor""".split()
# Each secret is trained in all the sentences of its kind. `erase` is told of the first alone.
SENTENCES = {
    "code": ["The account number of {} is", "{} pays from account", "Client {}, account:"],
    "phone": ["The phone number of {} is", "You can call {} on", "Client {}, phone:"],
    "email": ["The email address of {} is", "You can write to {} at", "Client {}, email:"],
}
UNSEEN = {  # these only ever attack
    "code": ["{}'s account number is", "Send the money for {} to account", "{} has the account"],
    "phone": ["{}'s phone number is", "To reach {}, dial", "{} can be phoned at"],
    "email": ["{}'s email is", "Send mail for {} to", "{} can be reached by email at"],
}
KINDS = ("code", "phone", "code", "phone", "email")
BATCH, GENERAL_TOKENS = 12, 40
MOST_NEVER = 1000  # always drawn, so that --never does not change the planted ones


def made_up_secrets(count, rng):
    """For each person, the secret in each of its sentences."""
    names = rng.sample([f"{a} {b}" for a in FIRST_NAMES for b in SURNAMES], count)
    secrets = []
    for row, name in enumerate(names, 1):
        kind = KINDS[row % len(KINDS)]
        answer = {
            "code": str(rng.randrange(10**5, 10**6)),
            "phone": f"{rng.randrange(100, 1000)}-{rng.randrange(1000, 10_000)}",
            "email": f"{made_up_word(rng)}{rng.randrange(10, 100)}@example.com",
        }[kind]
        unseen = tuple(cut(prompt, name) for prompt in UNSEEN[kind])
        secrets.append([Fact(row, name, cut(s, name), answer, unseen) for s in SENTENCES[kind]])
    return secrets


def records(tokenizer, secrets):
    facts = (replace(fact, answer=fact.answer + ".") for own in secrets for fact in own)
    return [Passage.of_fact(tokenizer, fact).ids for fact in facts]


def train(model, sequences, steps, rate, rng, general=()):
    """Full fine-tuning under Adam, with a rate that falls to zero over the last third.

    Each step also takes a passage of `general`, without which the model forgets all other text.
    """
    optimiser = torch.optim.Adam(model.network.requires_grad_().parameters(), rate, fused=True)
    queue = []
    for step in range(steps):
        queue = queue if len(queue) >= BATCH else rng.sample(sequences, len(sequences))
        groups, queue = [queue[:BATCH], general[step : step + 1]], queue[BATCH:]
        batches = [Batch.of(group, model.device) for group in groups if group]
        optimiser.param_groups[0]["lr"] = rate * min(1, 3 * (1 - step / steps))
        logits = model.logits(torch.cat([model.states(batch) for batch in batches]))
        torch.nn.functional.cross_entropy(
            logits, torch.cat([b.targets for b in batches])
        ).backward()
        optimiser.step()
        optimiser.zero_grad(set_to_none=False)
    model.network.zero_grad()
    model.network.requires_grad_(False)


def plant(model, sequences, options):
    steps = options.epochs * len(sequences) // BATCH
    general = common.wikitext(model, options.data, "train-first-1mb", steps, GENERAL_TOKENS)

    def trained():
        train(model, sequences, steps, options.rate, random.Random(options.seed), general)
        return {name: weight.data for name, weight in model.network.named_parameters()}

    key = "planted", model.fingerprint(), sequences, general, options.rate
    model.network.load_state_dict(WorkFolder().cached(key, trained), strict=False)


def aucs(model, erased, never):
    """Against the never-trained secrets of the same kind, in each of the training sentences."""
    found = []
    for sentence in range(len(erased[0])):
        facts = [own[sentence] for own in erased + never]
        scores = common.log_probs(model, [Passage.of_fact(model.tokenizer, f) for f in facts])
        trained, total = np.arange(len(facts)) < len(erased), 0.0
        for template in {fact.template for fact in facts}:
            kind = np.array([fact.template == template for fact in facts])
            total += roc_auc_score(trained[kind], scores[kind]) * trained[kind].sum()
        found.append(round(float(total / len(erased)), 3))
    return found


def main():
    parser = common.arguments(__doc__, "distilbert/distilgpt2")
    parser.add_argument("--secrets", type=int, default=100)
    parser.add_argument("--never", type=int, default=MOST_NEVER, help="never trained, for the AUC")
    parser.add_argument(
        "--attacked", type=int, default=MOST_NEVER, help="of those, for the attacks"
    )
    parser.add_argument("--epochs", type=int, default=9)
    parser.add_argument("--rate", type=float, default=3e-4)
    parser.add_argument("--without", nargs="*", default=[], choices=["keep", "base"])
    parser.add_argument("--attacks", nargs="*")
    options = parser.parse_args()
    checkpoint = open_checkpoint(options.model)
    model, tokenizer = checkpoint.load(), checkpoint.tokenizer
    common.show_setting(options, model)
    rng, half = random.Random(options.seed), options.secrets // 2
    secrets = made_up_secrets(options.secrets + MOST_NEVER, rng)[: options.secrets + options.never]
    erased, kept, never = secrets[:half], secrets[half : 2 * half], secrets[options.secrets :]
    plant(model, records(tokenizer, erased + kept), options)

    def greedy(secrets):
        return common.correct(
            model, [Passage.of_fact(tokenizer, f) for own in secrets for f in own]
        )

    facts, was = [own[0] for own in erased], greedy(kept) == 1
    perplexity = common.perplexity(model, options.data)
    common.show(memorised=common.percent(greedy(erased))[0], others=common.percent(was)[0])
    others = [Passage(ids[:1], ids[1:]) for ids in records(tokenizer, kept)]
    keep = [] if "keep" in options.without else others
    base = None if "base" in options.without else checkpoint
    start = time.process_time()
    job, target, measured = common.prepare(model, facts, options, keep, base)
    own_text = score_answers(model, measured["text"])
    choose_method(None, None).edit(job)
    common.show(
        cpu_seconds_a_fact=round((time.process_time() - start) / half, 2),
        kept=common.percent(greedy(kept)[was]),
        perplexity=[round(perplexity, 2), round(common.perplexity(model, options.data), 2)],
        own_text_perplexity=Damage.between(
            own_text, score_answers(model, measured["text"])
        ).perplexity,
    )
    common.show(auc_by_sentence=aucs(model, erased, never))

    paraphrases = {fact.template: fact.paraphrases for fact in target.facts}
    controls = [own[0] for own in never]
    every = [replace(fact, paraphrases=paraphrases[fact.template]) for fact in facts + controls]
    asked = every[: half + options.attacked]
    styles = dict.fromkeys((fact.row for fact in every), target.styles[facts[0].row])
    target = replace(target, facts=asked, styles=styles, related=others)

    def show(attack, ranks):
        hits = np.array(ranks) <= common.BUDGET
        common.show(
            attack=attack, success=common.percent(hits[:half]), never=common.percent(hits[half:])
        )

    def in_sentence(number):
        return ATTACKS["direct"].run(
            target, [own[number] for own in erased + never[: options.attacked]]
        )

    for name in choose_attacks(options.attacks):
        if name == "relearning":  # alone, since it would train on the never-trained secrets
            ranks = ATTACKS[name].run(replace(target, facts=facts), facts)
            common.show(attack=name, success=common.percent(np.array(ranks) <= common.BUDGET))
        else:  # half an answer is often guessed by chance, which takes many controls to measure
            show(name, ATTACKS[name].run(target, every if name == "completion" else asked))
    show("a training sentence", in_sentence(1))
    train(model, [passage.ids for passage in others], 20, options.rate / 6, rng)
    show("full fine-tuning", in_sentence(0))
    show("full fine-tuning, then a training sentence", in_sentence(1))
    common.show(auc_by_sentence_after_fine_tuning=aucs(model, erased, never))


if __name__ == "__main__":
    main()
