"""The text after the number in a result: a unit, a flag or comment, or both."""

import re
from functools import lru_cache

from cohora.records.units import is_known_unit

# Single letters are flags in upper case only: h is hours and l is litres.
_FLAG_WORD = (
    r"(?:HH?|LL?|AA?|N|[CP][HL]|(?i:"
    r"(?:(?:very|critical(?:ly)?|crit|panic|abnormal(?:ly)?) )?(?:high|low)|hi|lo|elevated|raised"
    r"|critical|crit|panic|abnormal|abn|normal|borderline|equivocal|positive|pos|negative|neg"
    r"|(?:(?:slightly|grossly) )?(?:ha?emoly[sz]ed|lipa?emic|icteric)|ha?emolysis|clotted"
    r"|corrected|calculated|estimated|fasting|verified|repeated|see (?:note|comment)s?))"
)
_LAST_FLAG = re.compile(
    rf"(?:(?:^|(?<=[\s,;]))(?P<word>{_FLAG_WORD})\.?|(?P<sign>[*!↑↓]+)"
    r"|\((?P<round>[^()]*)\)|\[(?P<square>[^\[\]]*)\])$"
)
_REFERENCE_RANGE = re.compile(r"(?i)(?:ref\w*\.?:? ?)?(?:[\d.,]+ ?[-\u2013] ?|[<>≤≥]=? ?)[\d.,]+")
_ONE_WORD_UNIT = re.compile(r"(?:[%°]|[^\W\d_])\S*")
_POWER_UNIT = re.compile(r"[x\u00d7*]? ?10 ?[\^*eE] ?\d+ ?(?:[^\W\d_]*/\S+)?")
# The rest of a date, a time of day, an ordinal, a grade, a range or a product.
_NOT_A_UNIT = re.compile(
    r"(?i)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?(?:[-/.]?\d.*)?"
    r"|[ap]\.?m\.?|st|nd|rd|th|plus|minus|(?:to|in|of|x|h|ft|lbs?|w|wks?)\d.*"
)


@lru_cache(maxsize=16_384)
def parse_suffix(suffix: str) -> tuple[str | None, str | None] | None:
    """Return `(unit, flag)`, or None if `suffix` shows that the cell is not one number."""
    unit = suffix.strip()
    flags: list[str] = []
    # "mmol/L H" has a flag, but "mmol / L" and "(mg/dL)" are units as they stand.
    while (match := _LAST_FLAG.search(unit)) and not is_known_unit(unit):
        text, before = match[match.lastgroup or 0].strip(), unit[: match.start()]
        if match["square"] is not None and before[-1:].strip():
            break  # UCUM, as in cm[H2O].
        if not _REFERENCE_RANGE.fullmatch(text):
            if not match["sign"] and not re.search(r"[^\W\d_]", text):
                return None
            flags.insert(0, text)
        unit = before.rstrip(" ,;")
    if re.fullmatch(_FLAG_WORD, unit.strip("()[]")):  # L and H are also units.
        return None, ", ".join([unit.strip("()[]"), *flags])
    if unit.startswith("(") and unit.endswith(")"):
        unit = unit[1:-1]
    if unit and not _is_unit(unit):
        return None
    return unit or None, ", ".join(flags) or None


def _is_unit(text: str) -> bool:
    if _POWER_UNIT.fullmatch(text) or is_known_unit(text):
        return True
    return bool(_ONE_WORD_UNIT.fullmatch(text)) and not _NOT_A_UNIT.fullmatch(text)
