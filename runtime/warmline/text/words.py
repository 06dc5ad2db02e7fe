"""Text as SQLite's FTS5 should index it, and a query as plain words with no syntax."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import pairwise

from warmline.base.turns import give_way
from warmline.text.folding import fold, is_mark, spellings
from warmline.text.stop_words import ENGLISH, STOP_WORDS

TOKENIZER = "porter ascii"
"""It splits only at ASCII's spaces and punctuation, so this module decides what a word is elsewhere."""
MAX_TERMS = 64
_SAMPLE = 300
"""Characters from which a text's language is told."""

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HANGUL = "\uac00-\ud7af"
# With Thai, Lao, Myanmar, Khmer and kana: scripts whose words have no spaces to split at.
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff{_HAN}{_HANGUL}"
_RUN = re.compile(f"[{_UNSPACED}]+")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
_SYLLABLE_AND_PARTICLE = re.compile(f"[{_HANGUL}]{{2}}")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])")
_CAMEL = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9]*[a-z0-9][A-Z][a-z][A-Za-z0-9]*")
_MARK_OR_SYMBOL = re.compile(r"[^\w\x00-\x7f]")
_CODE = re.compile(r"[^aeiouy]{5,}|(?=.*\d).{5,}")
_WORD = re.compile(r"[0-9A-Za-z\x80-\U0010ffff]+")


def indexable(text: str) -> str:
    """The text's words, folded, with the parts of camelCase and each letter and pair of unspaced scripts."""
    if text.isascii():
        return _with_camel_parts(text).replace("\0", " ")
    found = []
    for word in _written_words(text):
        if _RUN.match(word):
            letters = _letters(word)
            found += [*letters, *_pairs(letters)]
        else:
            found += spellings(word)
    return " ".join(found)


def terms(query: str) -> list[str]:
    """The query's distinct words, less the stop words, unless it has no others."""
    return list(dict.fromkeys(significant(query) or split(query)))[:MAX_TERMS]


def significant(text: str) -> list[str]:
    return [term for written, term in _query_terms(text) if not _is_stop_word(written, term)]


def split(text: str) -> list[str]:
    return [term for _, term in _query_terms(text)]


def may_be_english(text: str) -> bool:
    """False if most of its words are codes or in another script, or its stop words are another language's."""
    written = [word.lower() for word in _written_words(text[:_SAMPLE]) if not word.isdigit()]
    latin = sum(fold(word).isascii() and not _CODE.fullmatch(fold(word)) for word in written)
    english = sum(word in ENGLISH for word in written)
    foreign = sum(word in STOP_WORDS for word in written) - english
    return 2 * latin > len(written) and foreign <= english + 1  # One may be part of a name: Rio de Janeiro.


def any_of(terms: Iterable[str]) -> str:
    """The FTS5 expression that matches any of these words."""
    return " OR ".join(f'"{term}"' for term in terms)


def encodable(text: str) -> str:
    """The text with no lone surrogates, which neither SQLite nor a tokenizer accepts."""
    return text.encode(errors="replace").decode()


def _written_words(text: str) -> list[str]:
    """Each with its marks. A run of an unspaced script counts as one."""
    give_way()
    text = _MARK_OR_SYMBOL.sub(_space_unless_in_word, text)
    text = unicodedata.normalize("NFKC", text)
    text = _RUN.sub(r" \g<0> ", _with_camel_parts(text))
    return _WORD.findall(text)


def _space_unless_in_word(found: re.Match[str]) -> str:
    character = found[0]
    is_invisible = unicodedata.category(character) == "Cf" and character != "\N{ZERO WIDTH SPACE}"
    if is_invisible or is_mark(character):
        return character
    return " "


def _with_camel_parts(text: str) -> str:
    return _CAMEL.sub(lambda word: f"{word[0]} {_HUMP.sub(' ', word[0])}", text)


def _query_terms(text: str) -> Iterator[tuple[str, str]]:
    """Each term to look for, after the word that it comes from."""
    for word in _written_words(text):
        found = _run_terms(word) if _RUN.match(word) else spellings(word)
        for term in found:
            yield word, term


def _run_terms(run: str) -> list[str]:
    """Pairs, and the letters that can be a word alone. Any other letter would match nearly every text."""
    letters = _letters(run)
    alone = _IDEOGRAPH.findall(run)
    if len(letters) == 1 or _SYLLABLE_AND_PARTICLE.fullmatch(run):
        alone = letters[:1]
    return alone + _pairs(letters)


def _is_stop_word(written: str, term: str) -> bool:
    # Latin words count as written, since the French "thé" is not "the".
    if term.isascii():
        return written.lower() in STOP_WORDS
    return term in STOP_WORDS or written.lower() in STOP_WORDS


def _letters(run: str) -> list[str]:
    """Each with the vowel signs and tones that are written on it."""
    letters: list[str] = []
    for character in fold(run):
        if letters and is_mark(character):
            letters[-1] += character
        else:
            letters.append(character)
    return letters


def _pairs(letters: list[str]) -> list[str]:
    return [first + second for first, second in pairwise(letters)]
