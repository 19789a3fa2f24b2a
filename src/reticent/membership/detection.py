"""The spans of a text that look like secrets."""

import re
from typing import NamedTuple

import datafog_core

TOO_COMMON = ("date", "zip code")
# The library knows the formats that it can validate. These catch the rest, by their shape alone.
SHAPES = {
    "iban": re.compile(r"\b[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){3,7}(?: ?\d{1,3})?\b"),
    "key": re.compile(r"(?<![\w-])(?=[\w-]{0,99}\d)(?=[\w-]{0,99}[A-Za-z]{2})[\w-]{16,}", re.ASCII),
    "number": re.compile(
        r"(?<![\w-])(?<!\d[.,])"  # not the end of a word or of a decimal number
        r"(?!(?:19|20)\d\d[ -](?:(?:19|20)?\d\d)\b(?![ -]\d))"  # not a range of years
        r"\d(?:[ -]?\d){5,}(?!\w|[.,]\d)"
    ),
}
KEY_RUN = re.compile(r"(?=[A-Za-z\d]{0,99}\d)[A-Za-z\d]{8}")  # which "top-10-of-the-year" lacks


class Secret(NamedTuple):
    start: int
    end: int
    kind: str


def find_secrets(text: str) -> list[Secret]:
    """Emails, phone, card and account numbers, keys and the like, in order and without overlap."""
    found = [
        Secret(
            finding.codepoint_range.start,
            finding.codepoint_range.end,
            finding.entity_type.lower().replace("_", " "),
        )
        for finding in datafog_core.scan(text)
    ]
    for kind, shape in SHAPES.items():
        matches = (m for m in shape.finditer(text) if kind != "key" or KEY_RUN.search(m.group()))
        found += [Secret(*match.span(), kind) for match in matches]
    kept: list[Secret] = []
    for secret in sorted(found, key=lambda secret: (secret.start, -secret.end)):
        if not kept or secret.start >= kept[-1].end:
            kept.append(secret)
    return [secret for secret in kept if secret.kind not in TOO_COMMON]
