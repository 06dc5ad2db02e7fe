"""When a text is near enough to a query to match it with no word in common.

Some text is always the nearest. And to a model, all that it cannot read looks alike: two codes, or two
sentences in a language that it was not taught.

So where the query or a text does not look English, an English model only orders what the words found.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from warmline.text.embeddings import Embedder, Vectors

_LEAST_COSINE = 0.25
_LEAST_LEAD = 0.1
"""Over the garbled query's cosine, as a share of the way from that to 1."""
_LETTER = re.compile(r"[^\W\d_]")
_WRAPPED = {"z": "a", "Z": "A"}
_SENTENCE = "Собака спит в саду."
_TRANSLATION = "The dog is sleeping in the garden."
_UNRELATED = "Налоги выросли в марте."


@dataclass(frozen=True, slots=True)
class Meaning:
    """A query as a model reads it."""

    model: str
    vector: Vectors
    garbled: Vectors
    multilingual: bool
    """If the model is not, only an English query can match by meaning, and only an English text."""


def garble(query: str) -> str:
    """Text that has the query's shape and script, and means nothing."""
    return _LETTER.sub(lambda letter: _WRAPPED.get(letter[0]) or chr(ord(letter[0]) + 1), query)


def is_near(cosine: float, garbled_cosine: float) -> bool:
    return cosine >= _LEAST_COSINE and cosine - garbled_cosine >= _LEAST_LEAD * (1 - garbled_cosine)


async def is_multilingual(embedder: Embedder) -> bool | None:
    """Whether the model puts a sentence nearer to its translation than to another. None with no model."""
    vectors = await embedder.embed([_SENTENCE, _TRANSLATION, _UNRELATED], urgent=True, patience=0)
    if vectors is None:
        return None
    sentence, translation, unrelated = vectors
    return bool(sentence @ translation > sentence @ unrelated)
