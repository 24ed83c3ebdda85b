"""Marks and words beside a diagnosis code: certainty, side, dagger and asterisk, and prefixes."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import polars as pl

from cohora.codes.systems import Edition
from cohora.codes.tables import load_who_table, tree

SUSPECTED, RULED_OUT, FAMILY_HISTORY = "SUSPECTED//", "RULED_OUT//", "FAMILY_HISTORY//"

# Checked in this order: "ruled out" is a result, whereas "rule out" is a suspicion.
_WORDS = {
    FAMILY_HISTORY: r"family[ _]h(?:istory|x)(?: of)?|fam\.? ?hx(?: of)?|f/?hx?(?: of)?",
    RULED_OUT: r"ruled[ _-]out|excluded|refuted|negative for|no evidence of|not|no"
    r"|ausschluss(?: von)?|ausgeschlossen",
    SUSPECTED: r"\?+|r/o|rule[ -]out|suspect(?:ed)?|susp\.?|suspicion of|query|possible|probable"
    r"|likely|provisional|unconfirmed|differential|ddx?|v\. ?a\.|verdacht(?: auf)?",
}
_WORD = "|".join(_WORDS.values())
_MARKS = r"(?:[GVAZ] ?[RLB]?|[RLB] ?[GVAZ]?|D)"
_CODE = r"(?:ICD[\w-]*(?:/+|: ?))?(?:D?[A-Z]\d\w|\d{3})(?:\.?\w+)?(?:\.?-(?![\w ]))?"
_ENTRY = re.compile(
    rf"(?:\(?(?P<before>{_WORD})\)?(?:(?<=\W)|(?=\W))[ :/]*)?(?P<code>{_CODE})(?P<sign> ?[*!+†]?)"
    rf"(?:[ ,]*\(?(?P<marks>{_MARKS})(?![\w/.])\)?)?"
    # A word directly before another code qualifies that code.
    rf"(?:[ ,:-]*\(?(?P<after>{_WORD})(?!\w)\)?(?![ :]*[A-Z]?\d))?",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"[\s,;|]*")
_NAME = re.compile(r"(?: *[-:])? +(?P<name>[(?]?[^\W\d_](?:\D|\b\d\b)*)")
_WORD_IN_NAME = re.compile(
    rf"^\(?(?!not?\b)({_WORD})(?:(?<=\W)|(?!\w))|(?:(?<!\w)|(?=\?))({_WORD})\)?$", re.IGNORECASE
)
# The titles of these codes contain such words, as in Z82.49, "Family history of ...".
_QUALIFIED_TITLE = re.compile(r"(?i)[ZV]|O3[3-6]|T76|U07|P0|65[356]|76[0-3]")
_ATTACHED = re.compile(
    r"(?P<category>[A-Z]\d\d)\.?(?P<digits>\d{0,2})(?P<filler>X?)-?(?P<sign>[*!+†]?)"
    r"(?P<marks>[A-Z]{1,2})"
)
# In these categories, A and D may be ICD-10-CM's seventh character after lost placeholders.
_SEVENTH_CHARACTER = re.compile(r"[STV-Y]|M48|M8[04]|M97")
_ASTERISK_CATEGORIES = frozenset(
    """D63 D77 E35 E90 F00 F02 G01 G02 G05 G07 G13 G22 G26 G32 G46 G53 G55 G59 G63 G73 G94 G99
    H03 H06 H13 H19 H22 H28 H32 H36 H42 H45 H48 H58 H62 H67 H75 H82 H94 I32 I39 I41 I43 I52 I68
    I79 I98 J17 J91 J99 K23 K67 K77 K87 K93 L14 L45 L54 L62 L86 L99 M01 M03 M07 M09 M14 M36 M49
    M63 M68 M73 M82 M90 N08 N16 N22 N29 N33 N37 N51 N74 N77 P75""".split()  # noqa: SIM905
)


class Mention(NamedTuple):
    code: str
    status: str
    """The prefix under which the code is stored; empty for the patient's own diagnosis."""


@lru_cache(maxsize=65_536)
def split_mentions(cell: str, edition: Edition | None) -> tuple[Mention, ...]:
    """Return each code in `cell` with its status; empty unless the cell is understood whole."""
    text = " ".join(cell.split())
    if (first := _ENTRY.match(text)) is None:
        return ()
    mentions, position = [], 0
    while entry := _ENTRY.match(text, position):
        if entry["marks"] and entry["code"][0].isdigit():
            break  # Only ICD-10 codes take marks: "100 G" is a quantity.
        mentions.append(Mention(entry["code"], _get_entry_status(entry)))
        separator = _SEPARATOR.match(text, entry.end())
        position = separator.end() if separator else entry.end()
        if position == len(text):
            return tuple(mentions)
        if position == entry.end() and not entry["sign"]:
            break
    return _split_named(first, edition)


def _split_named(entry: re.Match[str], edition: Edition | None) -> tuple[Mention, ...]:
    """Parse one code followed by its name. In "I48.91 A fib", the A is part of the name."""
    has_marks = edition == "german" and entry["marks"]
    end = entry.end("marks") if has_marks else entry.end("code") + len(entry["sign"].rstrip())
    named = _NAME.fullmatch(entry.string, end)
    if named is None or ("." not in entry["code"] and named[0].lstrip()[0] not in "-:"):
        return ()
    word = entry["before"]
    if not word and not _QUALIFIED_TITLE.match(entry["code"]):
        inside = _WORD_IN_NAME.search(named["name"])
        word = inside and (inside[1] or inside[2])
    status = _get_word_status(word) or (_get_mark_status(entry["marks"]) if has_marks else "")
    return (Mention(entry["code"], status),)


def _get_entry_status(entry: re.Match[str]) -> str:
    return _get_word_status(entry["before"] or entry["after"]) or _get_mark_status(entry["marks"])


def _get_word_status(word: str | None) -> str:
    matching = (key for key, words in _WORDS.items() if re.fullmatch(words, word or "", re.I))
    return next(matching, "")


def _get_mark_status(marks: str | None) -> str:
    """G (confirmed) and Z (status after) are the patient's own; R, L and B give the side."""
    letters = (marks or "").upper()
    return SUSPECTED if "V" in letters else RULED_OUT if "A" in letters else ""


def strip_attached(code: str, edition: Edition | None) -> Mention:
    """Remove a Danish D prefix, or marks written without a space, from a bare ICD-10 `code`.

    A code that ICD-10-CM lists has no marks, unless `edition` is German.
    """
    text = code.upper()
    if (danish := re.fullmatch(r"D([A-Z]\d\d)(\.?\w{0,4})", text)) and danish[1] in _get_listed():
        return Mention(danish[1] + danish[2], "")
    match = _ATTACHED.fullmatch(text)
    if match is None or edition == "nordic" or not re.fullmatch(_MARKS, match["marks"]):
        return Mention(code, "")
    category, marks = match["category"], match["marks"]
    stripped = f"{category}.{match['digits']}".removesuffix(".")
    if category not in _get_listed() or (edition != "german" and _is_listed(text)):
        return Mention(code, "")
    is_german = edition == "german" and not match["filler"]
    if marks in ("A", "D") and not is_german and not match["sign"]:
        if edition == "us" or _SEVENTH_CHARACTER.match(category):
            return Mention(code, "")
        # The UK writes A for the asterisk and D for the dagger.
        if match["filler"] or category in _ASTERISK_CATEGORIES:
            return Mention(stripped, "")
    return Mention(stripped, _get_mark_status(marks))


def depends_on_edition(code: str) -> bool:
    """Return whether `code` ends in letters that are marks in some editions only."""
    match = _ATTACHED.fullmatch(code.upper())
    return bool(match and re.fullmatch(_MARKS, match["marks"])) and not _is_listed(code.upper())


def infer_edition(cells: Iterable[str]) -> Edition | None:
    """Tell German certainty marks from Nordic subdivisions, by the letters that only one uses."""
    letters = Counter(
        match["marks"][0]
        for cell in cells
        for code in re.split(r"[,;|]", cell.upper().replace(" ", ""))
        if (match := _ATTACHED.fullmatch(code)) and not _is_listed(code)
    )
    german, nordic = (sum(letters[letter] for letter in own) for own in ("GVZ", "CEFHW"))
    return "nordic" if nordic > german else "german" if german else None


def _is_listed(code: str) -> bool:
    return code.replace(".", "") in _get_listed()


@cache
def _get_listed() -> frozenset[str]:
    """Return the ICD-10-CM and WHO codes, without system or dot."""
    codes = tree()["code"].filter(tree()["code"].str.starts_with("ICD10CM/"))
    bare = codes.append(load_who_table()["code"]).str.strip_prefix("ICD10CM/")
    return frozenset(bare.str.replace(".", "", literal=True))


def is_german_certainty(statuses: pl.Series) -> bool:
    """Whether a column of statuses holds ICD-10-GM's marks, of which G ("confirmed") is usual."""
    return 5 * (statuses.str.to_lowercase() == "g").sum() >= max(statuses.count(), 1)
