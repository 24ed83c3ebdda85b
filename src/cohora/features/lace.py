"""The LACE index of van Walraven and others (2010), a yardstick for models of readmission."""

import numpy as np
import polars as pl

from cohora.cohorts.histories import Histories, histories
from cohora.features.diagnoses import comorbidity_scores
from cohora.features.settings import FeatureSettings
from cohora.features.stays import stay_facts
from cohora.features.summaries import Summaries
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.parts import in_asked_order

_CHARLSON = FeatureSettings(icd="both", groups=["charlson"])
_ELECTIVE, _EMERGENCY = ev.ADMISSION + "elective", ev.ADMISSION + "emergency"
_EMERGENCY_ROOM = ev.VISIT_START + "emergency room"
_IN_A_YEAR = "NUMBER_EMERGENCY"
"""Stands in where records have no dates, but count the emergency visits of the year before."""
_HALF_A_YEAR = 183
_DAYS, _POINTS = [1, 2, 3, 4, 7, 14], np.array([0, 1, 2, 3, 4, 5, 7])
_ARRIVALS = [ev.EMERGENCY_ARRIVAL, "ED_REGISTRATION"]
"""Attendances that the source records apart from admission types: in MIMIC and its MEDS form."""
_READ = "^(?:{})".format(
    "|".join(
        ["ICD(?:9|10)CM/", ev.ADMISSION, ev.DISCHARGE, _EMERGENCY_ROOM, _IN_A_YEAR, *_ARRIVALS]
    )
)


def lace_lacks(records: Records) -> str | None:
    """What keeps these records from giving the index, if anything."""
    codes = records.codes["code"]
    if not codes.str.contains("^ICD(?:9|10)CM/").any():
        return "ICD diagnoses"
    if _ELECTIVE not in codes and _EMERGENCY not in codes:
        return "a type, elective or emergency, for their admissions"
    return None


def lace(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    """`length, acuity, comorbidity, emergency` points and their sum, `lace`, at each discharge."""
    return in_asked_order(records, index.select("subject_id", "time"), _of_part, light=True)


def _of_part(records: Records, index: pl.DataFrame) -> pl.DataFrame:
    # Where planned stays are marked, any other is acute; else only a stay marked as an emergency.
    code = pl.col("code")
    acute = code != _ELECTIVE if _ELECTIVE in records.codes["code"] else code == _EMERGENCY
    cuts = histories(records, index, code.str.contains(_READ))
    dated, has_arrivals = records.info.time != "order", records.codes["code"].is_in(_ARRIVALS).any()
    points = pl.concat(_points(cut, acute, dated, has_arrivals) for cut in cuts)
    return points.sort("row").drop("row").with_columns(lace=pl.sum_horizontal(pl.all()))


def _points(cut: Histories, acute: pl.Expr, dated: bool, has_arrivals: bool) -> pl.DataFrame:
    code, before = pl.col("code"), ev.day("admitted") - ev.day("time")
    stay = stay_facts(cut, [], dated=False).with_row_index("history")
    marks = cut.spread(ev.is_start() | code.is_in([_IN_A_YEAR, *_ARRIVALS])).join(
        stay.select("history", "admitted"), on="history", maintain_order="left"
    )
    came = code.is_in([_EMERGENCY_ROOM, _EMERGENCY])
    # An emergency visit and the admission that it led to, by the next day, are one attendance.
    led_on = (code == _EMERGENCY_ROOM) & code.shift(-1).str.starts_with(ev.ADMISSION)
    led_on &= ev.day("time").shift(-1) - ev.day("time") <= 1
    led_on &= (code.shift(-1) == _EMERGENCY) | (pl.col("time").shift(-1) == pl.col("admitted"))
    attendances = (came & ~led_on.fill_null(False) & before.is_between(1, _HALF_A_YEAR)).sum()
    this_stay = code.str.starts_with(ev.ADMISSION) & (pl.col("time") == pl.col("admitted"))
    if has_arrivals:
        is_earlier = ~pl.col("visit_id").is_in(pl.col("visit_id").filter(this_stay).implode())
        is_recent = before.is_between(1, _HALF_A_YEAR) & is_earlier.fill_null(True)
        attendances = (code.is_in(_ARRIVALS) & is_recent).sum()
    found = marks.group_by("history").agg(
        acute=(acute & this_stay).any(),
        visits=attendances if dated else pl.col("numeric_value").filter(code == _IN_A_YEAR).last(),
    )
    stay = stay.join(found, on="history", how="left", maintain_order="left")
    nights = stay.select(ev.day("discharged") - ev.day("admitted")).to_series().fill_null(0)
    counts = Summaries(cut.events, _CHARLSON).counts(cut.first, cut.stop, grouped=True)
    charlson = comorbidity_scores(counts, _CHARLSON).to_series().to_numpy()
    return stay.select(
        cut.index["row"],
        length=pl.Series(_POINTS[np.searchsorted(_DAYS, nights, "right")]),
        acuity=3 * pl.col("acute").fill_null(False),
        comorbidity=pl.Series(np.where(charlson >= 4, 5, charlson)),
        emergency=pl.col("visits").fill_null(0).clip(0, 4),
    ).cast(pl.Int64)
