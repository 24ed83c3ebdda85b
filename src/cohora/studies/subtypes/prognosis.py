"""The report's section on outcomes that the model never saw."""

import numpy as np
import polars as pl

from cohora import codes
from cohora.evaluation.group_tests import benjamini_hochberg, compare_categories
from cohora.evaluation.survival import kaplan_meier, log_rank, safe_steps
from cohora.features.stays import DAYS_A_YEAR
from cohora.records import events as ev
from cohora.report import Block, Chart, Data, Section, Table, Text
from cohora.report.cells import HIDDEN, format_number
from cohora.report.charts.subtypes import survival
from cohora.report.disclosure import hide_crosstab
from cohora.studies.subtypes.fitting import Fitted
from cohora.studies.subtypes.outcomes import ASSUMED_DAYS, Followed, Outcomes

_TITLE = "Outcomes that the model never saw"
_NAMES = {ev.DEATH: "Death", ev.DIED_IN_HOSPITAL: "Death in hospital"}
_GRID = 60
_EARLIER = "An earlier landmark (subtypes.landmark_days) may leave more events to compare."


def section(fitted: Fitted, outcomes: Outcomes) -> tuple[Section, list[str]]:
    """Also a line on each outcome, for the headline."""
    min_count = fitted.population.opened.study.report.min_count
    tested = [(one, test) for one in outcomes.followed if (test := _tested(one, min_count))]
    if not tested:
        text = (
            "No comparison is shown: too few patients have an outcome, so it is either "
            "undefined or suppressed."
            if outcomes.followed
            else "These records have no dated deaths for the groups to be compared on."
        )
        return Section(_TITLE, [Text(text)]), []
    tests = pl.DataFrame(
        [(_name(one), *test) for one, test in tested], ["outcome", "test", "p"], orient="row"
    )
    tests = tests.with_columns(q=benjamini_hochberg(tests["p"])).with_columns(
        pl.col("p", "q").clip(1e-300).round_sig_figs(2)
    )
    lines = [
        f"{name} {'differs' if q < 0.05 else 'does not clearly differ'} between the groups "
        f"({test} test, p {'< 0.001' if q < 0.001 else f'= {q:.2g}'})."
        for name, test, _, q in tests.rows()
    ]
    blocks: list[Block] = [
        Text(" ".join(lines)),
        Text(_clock(outcomes)),
        Data("outcome_tests", tests),
    ]
    if len(tested) < len(outcomes.followed):
        blocks.append(Text("The comparison of an outcome with few events is suppressed."))
    rates = _rates(fitted, [one for one, _ in tested], min_count)
    if rates.frame["rate"].count():
        blocks.append(rates)
    else:
        blocks += [
            Text("The groups' rates are suppressed, as some have few events."),
            Data(rates.name, rates.frame),
        ]
    if outcomes.landmark_days and rates.frame["rate"].has_nulls():
        blocks.append(Text(_EARLIER))
    curves = [_curves(one, min_count) for one, _ in tested if "days" in one.patients]
    for at, frame in enumerate(curves):
        if frame.height:
            name = frame["outcome"][0]
            spec = survival(frame, name, "Alive" if name == _NAMES[ev.DEATH] else "Without it")
            caption = (
                "Kaplan-Meier estimates with 95% intervals, joined by straight lines. Each line "
                f"spans at least {min_count} events; a group with fewer has its curve suppressed."
            )
            blocks.append(Chart(f"survival-{at + 1}", spec, caption))
    if curves:
        blocks.append(Data("survival", pl.concat(curves)))
    return Section(_TITLE, blocks), lines


def _name(followed: Followed) -> str:
    name = codes.names(pl.Series([followed.code]))[0]
    return _NAMES.get(followed.code) or (f"{name} [{followed.code}]" if name else followed.code)


def _table(followed: Followed, k: int) -> list[list[int]]:
    """Those who had the outcome, and those who did not, by subtype."""
    sides = (followed.patients.filter(happened=side)["subtype"] for side in (True, False))
    return [np.bincount(side.to_numpy() - 1, minlength=k).tolist() for side in sides]


def _tested(followed: Followed, min_count: int) -> tuple[str, float] | None:
    rows = followed.patients
    if rows["happened"].sum() < min_count:
        return None
    if "days" not in rows:
        found = compare_categories(_table(followed, rows["subtype"].to_numpy().max()))
        return found and (found.test, found.p)
    ranked = log_rank(*(rows[name].to_numpy() for name in ("days", "happened", "subtype")))
    return ranked and ("log-rank", ranked.p)


def _clock(outcomes: Outcomes) -> str:
    adjusted = "The comparison is not adjusted for age or anything else."
    if "days" not in outcomes.followed[0].patients:
        return f"The outcome came after all that the model read. It has no time. {adjusted}"
    # In steps of five, so that it gives away no count.
    share = min(int(20 * outcomes.agreement) * 5, 95)
    assumed = (
        " The records do not say when follow-up ends, so it is taken to end "
        f"{ASSUMED_DAYS} days after the last care, which may bias the rates."
    )
    return (
        f"The clock starts at a landmark, {outcomes.landmark_days:,g} days into each course, or "
        "later if follow-up had not yet begun. Patients who were alive and followed then were "
        "assigned afresh from their record up to that day, so that its end cannot give away a "
        f"death. At least {share}% kept their subtype. {adjusted}{assumed * outcomes.assumed}"
    )


def _rates(fitted: Fitted, followed: list[Followed], min_count: int) -> Table:
    k, rows = fitted.model.clusters.k_, []
    earlier = [np.bincount(fitted.patients["subtype"].to_numpy() - 1, minlength=k)]
    for one in followed:
        table = _table(one, k)
        timed = "days" in one.patients
        (events, spared), _, patients = hide_crosstab(table, min_count)
        # Beside the subtypes' sizes, these would say how many were left out.
        left_out = np.abs(np.array(earlier) - np.sum(table, axis=0))
        left_out = np.append(left_out, np.abs(np.sum(earlier, axis=1) - np.sum(table)))
        counted = not np.any((left_out > 0) & (left_out < min_count))
        if timed and not (counted := counted and None not in [*events, *spared]):
            # With no number at risk, only the subtypes' sizes are there to subtract from.
            events = hide_crosstab([table[0], np.abs(earlier[0] - table[0])], min_count)[0][0]
        earlier.append(np.sum(table, axis=0))
        for at in range(k):
            own = one.patients.filter(subtype=at + 1)
            base = float(own["days"].sum()) / DAYS_A_YEAR if timed else own.height
            rate = (
                float(f"{100 * table[0][at] / base:.2g}")
                if base and events[at] is not None
                else None
            )
            per = "100 patient-years" if timed else "100 patients"
            rows.append(
                (
                    _name(one),
                    at + 1,
                    patients[at] if counted else None,
                    events[at] if counted or timed else None,
                    rate,
                    per,
                )
            )
    schema = {
        "outcome": pl.String,
        **dict.fromkeys(["subtype", "patients", "events"], pl.Int64),
        "rate": pl.Float64,
        "per": pl.String,
    }
    frame = pl.DataFrame(rows, schema, orient="row")
    rates = pl.Series(
        [HIDDEN if rate is None else format_number(rate, 2) for rate in frame["rate"]]
    )
    display = (
        frame.drop("rate", "per").rename(str.capitalize).with_columns(rates.alias(f"Per {per}"))
    )
    return Table("outcomes", frame, display=display)


def _curves(followed: Followed, min_count: int) -> pl.DataFrame:
    step = float(f"{followed.patients['days'].to_numpy().max() / _GRID:.1g}")
    parts = []
    for (subtype,), own in followed.patients.sort("subtype").group_by(
        "subtype", maintain_order=True
    ):
        times, happened = own["days"].to_numpy(), own["happened"].to_numpy()
        at = safe_steps(times, happened, step * np.arange(2 * _GRID, dtype=np.float64), min_count)
        curve = kaplan_meier(times, happened, at).rename({"time": "days"})
        parts.append(
            curve.select(
                pl.lit(_name(followed)).alias("outcome"),
                pl.lit(subtype, pl.Int64).alias("subtype"),
                pl.all().round(3),
            ).filter(len(at) > 1)
        )
    return pl.concat(parts)
