"""Applies a saved model to records whose codes or units are now spelled differently.

A model's own schema is never rewritten. The records are read through a `Respelling` into the
model's vocabulary, so that every kind of model, with its task and its checks, sees what it saw in
training.
"""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl
from pydantic import BaseModel

from cohora import codes
from cohora.codes import qualifiers
from cohora.codes.systems import Kind, get_edition
from cohora.features.lab_series import Lab
from cohora.features.named import COUNT, feature_code
from cohora.features.presence import Coding
from cohora.features.scaling import Scaler
from cohora.features.settings import FeatureSettings
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.respelling import HOME, Measurement, Respelling
from cohora.records.units import canonicalize_unit, get_released_key, is_known_unit

_MEDS_ICD = re.compile(r"(DIAGNOSIS|PROCEDURE)//ICD//(9CM|10CM|10PCS)//(.+)")
_MEDS_LAB = re.compile(r"(?i)(LAB//RESULT//(\d+)//(.*?))(?://(?:high|low|abnormal))?")

Conversion = Callable[[list[str]], dict[str, str]]
"""Gives the current spelling of each code that an earlier version spelled differently."""


class Vocabulary(NamedTuple):
    """What a model knows, each with its number of training patients, or 0 if none is saved."""

    strings: Counter[str]
    """Every string in the model. Its codes are among them."""
    units: Counter[tuple[str, str]]
    """Each `(test, unit key)`."""
    predates_editions: bool
    """Whether the model was fitted before national editions of ICD-10 were understood."""


def adapt_records(records: Records, model: object) -> Records:
    """Return `records` as they read in the spellings of `model`."""
    vocabulary = _collect_vocabulary(model)
    stored = records.codes["code"]
    # Wordings such as "Home or Self Care" were not understood when such a model was fitted.
    has_wordings = HOME in stored and stored.str.starts_with(ev.DISCHARGED_TO).any()
    respelling = Respelling(
        _match_codes(vocabulary, records),
        _match_measurements(vocabulary, records),
        home_as_other=vocabulary.predates_editions and has_wordings,
    )
    if not (respelling.codes or respelling.measurements or respelling.home_as_other):
        return records
    adapted = copy.copy(records)
    for name, attribute in vars(Records).items():
        if isinstance(attribute, cached_property):
            vars(adapted).pop(name, None)
    vars(adapted)["respelling"] = respelling
    return adapted


def _collect_vocabulary(model: object) -> Vocabulary:
    strings, units, predates_editions = Counter[str](), Counter[tuple[str, str]](), False
    for member in _walk_members(model):
        if isinstance(member, str):
            strings.setdefault(member, 0)
        elif isinstance(member, FeatureSettings | Coding):
            predates_editions |= not member.who_hierarchy
        for code, unit, patients in _list_features(member):
            strings[code] = max(strings[code], patients)
            if unit is not None:
                units[code, unit] = max(units[code, unit], patients)
    return Vocabulary(strings, units, predates_editions)


def _walk_members(value: object) -> Iterator[object]:
    """Yield `value` and all that its fields, items and text columns hold. Estimators are leaves."""
    yield value
    members: Iterable[object] = ()
    if is_dataclass(value):
        members = (getattr(value, field.name) for field in fields(value))
    elif isinstance(value, Mapping):
        members = value.values()
    elif isinstance(value, BaseModel | tuple | list | pl.DataFrame):
        members = value
    elif isinstance(value, pl.Series) and value.dtype == pl.String:
        members = value.unique(maintain_order=True)
    for member in members:
        yield from _walk_members(member)


def _list_features(member: object) -> list[tuple[str, str | None, int]]:
    """Return `(code, unit key, patients)` of a scaler's columns, lab ranges or a followed lab."""
    if isinstance(member, Scaler):
        unit = pl.when(pl.col("statistic") != COUNT).then("detail")
        return member.columns.select("code", unit, "patients").rows()
    if isinstance(member, Coding):
        return [(test, key, 0) for test, key, *_ in member.ranges]
    return [(member.code, member.unit, 0)] if isinstance(member, Lab) else []


def _match_codes(vocabulary: Vocabulary, records: Records) -> dict[str, str]:
    stored = records.codes["code"].to_list()
    conversions: list[Conversion] = [_convert_fillers, _convert_unparsed]
    # In a later model, a final letter is a Nordic subdivision, and no mark.
    if vocabulary.predates_editions:
        conversions.append(_convert_marks)
    if records.info.source == "MEDS":
        conversions += [_convert_meds_icd, _convert_meds_race]
    spellings = defaultdict(list)
    for convert in conversions:
        # A store that holds such spellings itself is as old as the model.
        if (converted := convert(list(vocabulary.strings))) and not convert(stored):
            for old, current in converted.items():
                spellings[current].append(old)
    chosen = {
        code: _choose_spelling(code, spellings[code], vocabulary.strings)
        for code in stored
        if code in spellings
    }
    return {code: spelling for code, spelling in chosen.items() if spelling != code}


def _choose_spelling(current: str, older: list[str], patients: Counter[str]) -> str:
    """Return the spelling that most training patients had: the store no longer tells them apart."""
    commonest = max(sorted(older), key=patients.__getitem__)
    if current not in patients:
        return commonest
    # The count of I10 includes its descendant I10.X.
    descendants = [code for code in older if code.startswith(current)]
    own = patients[current] - sum(patients[code] for code in descendants)
    if own == patients[commonest]:
        return commonest if commonest in descendants else current
    return current if own > patients[commonest] else commonest


def _match_measurements(vocabulary: Vocabulary, records: Records) -> dict[str, list[Measurement]]:
    known: defaultdict[str, list[Measurement]] = defaultdict(list)
    for (test, key), _ in vocabulary.units.most_common():
        known[test].append(Measurement(key, None, key))
    is_current = {
        key: not key or (is_known_unit(key) and canonicalize_unit(key) == key)
        for _, key in vocabulary.units
    }
    matched = {
        test: spellings
        for test, spellings in known.items()
        if not all(is_current[spelling.unit_key] for spelling in spellings)
    }
    stored = records.codes.select("code", test=feature_code(pl.col("code")))
    if records.info.source == "MEDS" and not any(map(_MEDS_LAB.fullmatch, stored["code"])):
        for text, _ in vocabulary.strings.most_common():
            if lab := _MEDS_LAB.fullmatch(text):
                code, item, unit = lab.groups()
                written = "" if unit.upper() == "UNK" else get_released_key(unit)
                key = known[code][0].unit_key if known.get(code) else ""
                matched.setdefault(f"LAB/{item}", []).append(Measurement(written, code, key))
    return {code: matched[test] for code, test in stored.iter_rows() if test in matched}


def _convert_fillers(texts: list[str]) -> dict[str, str]:
    """The filler was part of the code, as in `ICD10CM/I10.X`."""
    padded = [text for text in texts if re.fullmatch(r"ICD10CM/\w{3}\.\w*X", text)]
    mentions = [qualifiers.Mention(text.partition("/")[2], "") for text in padded]
    return _normalize_mentions(padded, mentions)


def _convert_marks(texts: list[str]) -> dict[str, str]:
    """Marks were part of the code, as in `ICD10CM/F00.1A`."""
    marked = [
        text for text in texts if re.fullmatch(r"ICD10CM/\w{3}\.\d{0,3}X?[ABDGLRVZ]{1,2}", text)
    ]
    mentions = [qualifiers.strip_attached(text.partition("/")[2], None) for text in marked]
    return _normalize_mentions(marked, mentions)


def _convert_unparsed(texts: list[str]) -> dict[str, str]:
    """National codes were kept as text, as in `DIAGNOSIS/DI509` and `CIM10/I50.9`."""
    unparsed, mentions = [], []
    for text in texts:
        prefix, _, cell = text.partition("/")
        edition = get_edition(prefix)
        if (prefix == "DIAGNOSIS" or edition) and prefix not in codes.SYSTEMS:
            split = qualifiers.split_mentions(cell, edition)
            if len(split) == 1:
                bare, status = qualifiers.strip_attached(split[0].code, edition)
                unparsed.append(text)
                mentions.append(qualifiers.Mention(bare, split[0].status or status))
    return _normalize_mentions(unparsed, mentions)


def _normalize_mentions(texts: list[str], mentions: list[qualifiers.Mention]) -> dict[str, str]:
    full = codes.normalise(pl.Series([code for code, _ in mentions], dtype=pl.String), "ICD10CM")
    return {
        text: status + code
        for text, (_, status), code in zip(texts, mentions, full, strict=True)
        if code and status + code != text
    }


def _convert_meds_icd(texts: list[str]) -> dict[str, str]:
    """The MIMIC-IV ETL's codes were kept as text, as in `DIAGNOSIS//ICD//10CM//I509`."""
    by_system: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for text in texts:
        if match := _MEDS_ICD.fullmatch(text):
            kind: Kind = "diagnosis" if match[1] == "DIAGNOSIS" else "procedure"
            by_system[codes.system_named(match[2], kind) or ""][text] = match[3]
    return {
        text: code
        for system, bare in by_system.items()
        for text, code in zip(bare, codes.normalise(pl.Series(bare.values()), system), strict=True)
        if code
    }


def _convert_meds_race(texts: list[str]) -> dict[str, str]:
    races = (text for text in texts if text.startswith("RACE//"))
    return {text: ev.ETHNICITY + text.removeprefix("RACE//").lower() for text in races}
