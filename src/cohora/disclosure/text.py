"""Finds and redacts strings from the records that too few patients share.

Strings are compared as phrases: lower-case runs of letters and digits, joined by single spaces.
A change of case, punctuation or line breaks therefore does not hide a match.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Protocol

import polars as pl

SUPPRESSED = "[suppressed]"

_WORD = re.compile(r"[^\W_]+")
_MAX_AMBIGUOUS_WORDS, _MAX_AMBIGUOUS_DIGITS, _MAX_NUMBER_LENGTH = 2, 8, 4


class RecordText(Protocol):
    """The strings of one set of records."""

    def count_patients(self, words: Collection[str], limit: int) -> pl.DataFrame:
        """Return `phrase, patients, is_code` for each string that consists of `words` alone.

        `patients` counts distinct patients, and need not be exact from `limit` up. `is_code` marks
        a phrase that names a code of an official classification.
        """

    def find_public_phrases(self, words: Collection[str]) -> Iterable[str]:
        """Return the phrases of `words` that do not come from records, such as official names."""


def split_words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def select_phrases(table: pl.DataFrame, words: Collection[str]) -> pl.DataFrame:
    """Add the `phrase` of each row's `text`, and keep the rows that consist of `words` alone."""
    parts = pl.col("text").str.extract_all(r"[\p{L}\p{N}]+")
    parts = parts.list.eval(pl.element().str.to_lowercase())
    is_listed = pl.element().is_in(pl.Series(list(words), dtype=pl.String).implode())
    return (
        table.with_columns(phrase=parts)
        .filter(pl.col("phrase").list.len() > 0, pl.col("phrase").list.eval(is_listed).list.all())
        .with_columns(pl.col("phrase").list.join(" "))
    )


def find_redactions(
    texts: Collection[str], record_text: RecordText, min_count: int
) -> dict[str, str]:
    """Map each of `texts` that holds a rare string to the same text with that string redacted.

    A match stays if it lies within a shared or public phrase, as "failure" does in "heart failure".
    """
    text_words = {text: split_words(text) for text in texts}
    words = {word for sequence in text_words.values() for word in sequence}
    counts = record_text.count_patients(words, min_count)
    is_rare = pl.col("patients") < min_count
    is_code = dict(counts.filter(is_rare).select("phrase", "is_code").rows())
    rare_index = _PhraseIndex(is_code)

    @cache
    def is_record_text(phrase: str) -> bool:
        return not (_is_in_source(phrase) or (not is_code[phrase] and _is_ambiguous(phrase)))

    matches = {
        text: spans
        for text, sequence in text_words.items()
        if (
            spans := [
                (a, b) for a, b, phrase in rare_index.find(sequence) if is_record_text(phrase)
            ]
        )
    }
    if not matches:
        return {}
    allowed_index = _PhraseIndex(
        [*counts.filter(~is_rare)["phrase"], *record_text.find_public_phrases(words)]
    )
    redactions = {}
    for text, spans in matches.items():
        allowed = list(allowed_index.find(text_words[text]))
        if spans := [(a, b) for a, b in spans if not any(c <= a and b <= d for c, d, _ in allowed)]:
            redactions[text] = _redact_spans(text, spans)
    return redactions


def strip_quoted_values(message: str) -> str:
    """Keep only cohora's own wording of a message into which record values were formatted.

    Such values are not in the store's events, so the patients behind them cannot be counted.
    Parentheses, then sentences, are dropped if they hold a quotation, a number or a foreign word.
    """

    def is_own_wording(text: str) -> bool:
        has_value = re.search(r"""["“]|(?<!\w)'|(?<![\w-])\d""", text)
        return not has_value and _get_source_words().issuperset(split_words(text))

    # Greedy, since a value may contain parentheses of its own.
    message = re.sub(r" \(.*\)", lambda match: match[0] * is_own_wording(match[0]), message)
    sentences = re.findall(r"""(?:"[^"]*"|(?<!\w)'[^']*'|.)+?(?:\.(?=\s)|$)""", message, re.M)
    return " ".join(sentence.strip() for sentence in sentences if is_own_wording(sentence))


class _PhraseIndex:
    def __init__(self, phrases: Iterable[str]) -> None:
        self._phrases = set(phrases)
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in self._phrases:
            self._lengths[phrase.partition(" ")[0]].add(phrase.count(" ") + 1)

    def find(self, words: list[str]) -> Iterator[tuple[int, int, str]]:
        """Yield `start, stop, phrase` for each occurrence; the indices are into `words`."""
        for start, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                phrase = " ".join(words[start : start + length])
                if start + length <= len(words) and phrase in self._phrases:
                    yield start, start + length, phrase


def _redact_spans(text: str, spans: list[tuple[int, int]]) -> str:
    offsets = [match.span() for match in _WORD.finditer(text)]
    pieces, position = [], 0
    for start, stop in sorted(spans):
        first, last = offsets[start][0], offsets[stop - 1][1]
        if first >= position:
            pieces += [text[position:first], SUPPRESSED]
        position = max(position, last)
    redacted = "".join(pieces) + text[position:]
    # A phrase ends at its last word, so the bracket of "name [code]" is left over.
    return redacted.replace(f"{SUPPRESSED}]", SUPPRESSED)


def _is_ambiguous(phrase: str) -> bool:
    """Whether a report may hold `phrase` by coincidence, as it may "high", "0.5" or "30 days"."""
    numbers = [word for word in phrase.split() if word.isdecimal()]
    words = [word for word in phrase.split() if not word.isdecimal()]
    return (
        len(words) <= _MAX_AMBIGUOUS_WORDS
        and all(len(number) <= _MAX_NUMBER_LENGTH for number in numbers)
        and sum(map(len, numbers)) <= _MAX_AMBIGUOUS_DIGITS
        and (not words or _get_source_words().issuperset(words))
    )


def _is_in_source(phrase: str) -> bool:
    return f" {phrase} " in _read_source()


@cache
def _read_source() -> str:
    """Return the package's source as one phrase. It holds all of a report's own wording."""
    package = Path(__file__).parents[1]
    paths = (path for path in sorted(package.rglob("*.py")) if path.parent.name != "simulation")
    source = " ".join(path.read_text(encoding="utf-8") for path in paths)
    return f" {' '.join(_WORD.findall(source.lower()))} "


@cache
def _get_source_words() -> frozenset[str]:
    return frozenset(_read_source().split())
