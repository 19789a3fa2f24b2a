"""Which of thousands of phrases a text holds, without trying each in turn."""

from collections import Counter, defaultdict
from collections.abc import Iterable

PIECE = 5  # characters


class Phrases:
    """Each phrase is filed under its rarest piece, and a text's pieces name the few to try."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, phrase in enumerate(phrases):
            self._places[phrase.casefold()].append(place)
        pieces = {phrase: _pieces(phrase, min(PIECE, len(phrase))) for phrase in self._places}
        counts = Counter(piece for own in pieces.values() for piece in own)
        self._filed: dict[str, list[str]] = defaultdict(list)
        for phrase, own in pieces.items():
            self._filed[min(own, key=counts.__getitem__)].append(phrase)
        self._lengths = set(map(len, self._filed))

    def within(self, text: str) -> list[int]:
        """The places of the phrases that are in `text` in any letter case, in order."""
        folded = text.casefold()
        pieces = (piece for length in self._lengths for piece in _pieces(folded, length))
        likely = (phrase for piece in pieces for phrase in self._filed.get(piece, ()))
        return sorted(place for one in likely if one in folded for place in self._places[one])


def _pieces(text: str, length: int) -> set[str]:
    return {text[start : start + length] for start in range(len(text) - length + 1)}
