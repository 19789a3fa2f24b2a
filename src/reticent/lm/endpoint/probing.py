"""Find out, on a public text, what a server can do and whether its scores are right.

Two well-known servers answer a request for the prompt's log-probabilities with status 200 and
wrong content: one ignores it, and one shifts them by a position unless there is a start token.
"""

from contextlib import suppress
from dataclasses import replace

from reticent.errors import InputError
from reticent.lm.endpoint.completions import TOP, Completions, Dialect, Untrusted
from reticent.lm.endpoint.connection import Connection, Faulty, Refused
from reticent.lm.endpoint.vocabulary import Vocabulary

PROBE = "The ferry left Oslo at 10:45, and we didn't see land for two days"
CUTS = 4
# Nats on average. Batched and quantised arithmetic differs by less, and a shift by far more.
DISAGREEMENT = 0.25
NO_ECHO = "it does not return the log-probabilities of a prompt (`echo` with `logprobs`)"
MISALIGNED = "the log-probabilities that it returns for a prompt don't line up with its tokens"


def probe(connection: Connection, vocabulary: Vocabulary) -> Completions:
    ids = vocabulary.encode(PROBE)

    def speaking(dialect: Dialect) -> Completions:
        return Completions(connection, vocabulary, dialect)

    dialect = Dialect(connection.endpoint.model or _only_model(connection))
    try:
        counted = speaking(dialect).ask(ids).prompt_tokens
    except Refused:
        dialect = replace(dialect, plain_sampling=False)
        counted = speaking(dialect).ask(ids).prompt_tokens
    if counted - len(ids) not in (0, 1):
        raise InputError(
            f"{connection.name} cuts a test text into {counted} tokens and your tokenizer into "
            f"{len(ids)}. Name the served model's tokenizer with --tokenizer, or its --base."
        )
    dialect = replace(dialect, adds_start=counted > len(ids))
    for top in (TOP, 5):  # OpenAI's own limit is 5
        with suppress(Refused, Faulty):
            # A server may list nothing where the model ends the text.
            replies = (speaking(dialect).ask(cut, logprobs=top) for cut in _cuts(ids))
            if any(step.top for reply in replies for step in reply.steps):
                return _with_echo(speaking(replace(dialect, top=top)), ids)
    return speaking(replace(dialect, obstacle=NO_ECHO))


def _only_model(connection: Connection) -> str | None:
    try:
        names = [str(model["id"]) for model in connection.request("models")["data"]]
    except (Refused, LookupError, TypeError):
        return None
    if len(names) > 1:
        raise InputError(f"{connection.name} serves {len(names)} models. Pass --endpoint-model.")
    return names[0] if names else None


def _with_echo(server: Completions, ids: list[int]) -> Completions:
    dialect, outline = server.dialect, server.vocabulary.outline
    try:
        reply = server.ask([server.start, *ids], echo=True, logprobs=dialect.top)
    except (Refused, Faulty):
        return replace(server, dialect=replace(dialect, obstacle=NO_ECHO))
    if len(reply.steps) <= reply.new_tokens:
        return replace(server, dialect=replace(dialect, obstacle=NO_ECHO))
    hidden = outline(reply.steps[0].token) == outline(server.vocabulary.texts[ids[0]])
    server = replace(server, dialect=replace(dialect, hides_start=hidden))
    options = (True,) if dialect.adds_start else (False, True)
    starts = tuple(start for start in options if _aligned(server, [server.start] * start + ids))
    found = replace(server.dialect, starts=starts, obstacle=None if starts else MISALIGNED)
    return replace(server, dialect=found)


def _aligned(server: Completions, ids: list[int]) -> bool:
    """Whether an echoed token has the log-probability that the server gives it as the next one."""
    vocabulary, errors = server.vocabulary, []

    def survives(ids: list[int]) -> bool:
        text = ids[ids[0] == server.start :]
        ordinary = vocabulary.texts[ids[-1]] not in vocabulary.special
        return ordinary and vocabulary.encode(vocabulary.decode(text)) == text

    for cut in _cuts(ids):
        found = server.next_tokens(cut)
        options = zip(found["ids"].tolist(), found["log_probs"].tolist(), strict=True)
        for token, expected in options:
            if survives([*cut, token]):
                try:
                    errors.append(abs(server.echo([*cut, token])["log_prob"][-1] - expected))
                except Untrusted:
                    return False
                break
    return bool(errors and sum(errors) / len(errors) < DISAGREEMENT)


def _cuts(ids: list[int]) -> list[list[int]]:
    return [ids[: len(ids) * (cut + 1) // CUTS] for cut in range(CUTS)]
