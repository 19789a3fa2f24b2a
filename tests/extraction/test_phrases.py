from hypothesis import given
from hypothesis import strategies as st

from reticent.extraction.phrases import Phrases

TEXTS = st.text("abAß -", max_size=30)


@given(st.lists(st.text("abAß -", min_size=1, max_size=8)), TEXTS, TEXTS)
def test_the_index_finds_what_trying_each_phrase_does(phrases, before, after):
    text = before + "".join(phrases[:1]).upper() + after
    expected = [at for at, phrase in enumerate(phrases) if phrase.casefold() in text.casefold()]
    assert Phrases(phrases).within(text) == expected
