"""How other records differ from a model's training records, in codes and in patients."""

import numpy as np
import polars as pl

from cohora.cohorts.histories import histories
from cohora.features.diagnoses import families
from cohora.features.named import COUNT, EVER, KEY, UNDATED, VALUE, feature_code
from cohora.features.naming import feature_names, get_descriptions
from cohora.features.profile import profile
from cohora.records import Records
from cohora.records import events as ev
from cohora.records.concepts import get_domain
from cohora.studies.risks import Compared, Scorer

_KINDS = {
    "diagnosis": "Diagnoses",
    "procedure": "Procedures",
    "measurement": "Lab results",
    "drug": "Medicines",
}
KNOWN, BROADER, UNKNOWN = "known", "known_by_broader_code", "unknown"
MARKED = 0.5
"""The least standardised difference that is called marked."""
_CODE, _STATISTIC = pl.col("code"), pl.col("statistic")


def code_use(records: Records, index: pl.DataFrame, compared: Compared) -> pl.DataFrame:
    """`kind, code, name, patients, status` of each code in the histories of `index`."""
    tallies = [
        cut.events.group_by(code=feature_code(_CODE)).agg(patients=pl.col("subject_id").n_unique())
        for cut in histories(records, index)
    ]
    used = pl.concat(tallies).group_by("code").agg(pl.col("patients").sum().cast(pl.Int64))
    trained = compared.trained.columns["code"].implode()
    # A code comes first among its own family.
    member = pl.col("member").is_in(trained)
    status = (
        families(used["code"], compared.settings)
        .group_by("code")
        .agg(
            status=pl.when(member.first())
            .then(pl.lit(KNOWN))
            .when(member.any())
            .then(pl.lit(BROADER))
            .otherwise(pl.lit(UNKNOWN))
        )
    )
    kind = get_domain(records.concepts).replace_strict(_KINDS, default="Other")
    used = used.join(status, on="code").filter(
        ~_CODE.is_in([*ev.STARTS, *ev.ENDS, ev.AGE]), ~_CODE.str.starts_with(ev.SITE)
    )
    used = used.with_columns(kind=kind, statistic=pl.lit(COUNT), detail=pl.lit(""))
    named = used.with_columns(name=feature_names(used, records.codes))
    return named.select("kind", "code", "name", "patients", "status").sort(
        "patients", "code", descending=[True, False]
    )


def list_shared_names(records: Records, model: Scorer, min_count: int) -> list[str]:
    """The names of the model's features that `min_count` of its training patients had."""
    if (trained := getattr(model, "trained", None)) is None:
        return []
    shared = trained.columns.filter(pl.col("patients") >= min_count)
    # These records' descriptions say nothing of how many patients share them.
    return feature_names(shared, records.codes.clear()).unique().to_list()


def drift(records: Records, compared: Compared, min_count: int) -> pl.DataFrame:
    """`name, measure, training, here, difference`, the greatest difference first.

    A code is measured by the share of patients who have it, and their difference is Cohen's h. A
    number is measured by its median, and the difference is its mean's, in training deviations.
    A share of few patients, or of all but a few, is null. Its row is kept if the difference is
    marked whatever that count is, and gives the least that it can be.
    """
    trained, patients = compared.trained, len(np.unique(compared.extracted.patients))
    found = profile(compared.extracted, trained.columns)
    of_whole_record = pl.col("window").is_in(["", EVER, UNDATED])
    # A site's own name and the groups over codes would only repeat what is known.
    repeats = _CODE.str.contains(f"^(?:{ev.SITE}|CCSR?/|CHARLSON/|ELIXHAUSER/|ICD.*-)")
    columns = (
        trained.columns.filter(_STATISTIC.is_in([COUNT, VALUE, "last", "mean"]), ~repeats)
        .sort(~of_whole_record, maintain_order=True)
        .unique(["code", "detail", _STATISTIC == COUNT], keep="first", maintain_order=True)
        .join(found, on=KEY.names(), how="left", suffix="_here", maintain_order="left")
        .with_columns(pl.col("patients_here").fill_null(0))
    )
    counted, there, here = _STATISTIC == COUNT, pl.col("patients"), pl.col("patients_here")

    def angles(count: pl.Expr, total: int) -> tuple[pl.Expr, pl.Expr]:
        """The least and the most that a reader may know the share to be, on Cohen's scale."""
        few, most = (part.is_between(1, min_count - 1) for part in (count, total - count))
        low = pl.when(few).then(1).when(most).then(total - min_count + 1).otherwise(count)
        high = pl.when(most).then(total - 1).when(few).then(min_count - 1).otherwise(count)
        least, greatest = (2 * (end / total).clip(0, 1).sqrt().arcsin() for end in (low, high))
        return least, greatest

    def share(count: pl.Expr, total: int) -> pl.Expr:
        hidden = count.is_between(1, min_count - 1) | (total - count).is_between(1, min_count - 1)
        return pl.when(~hidden).then(count / total)

    (low, high), (low_here, high_here) = angles(there, trained.patients), angles(here, patients)
    least_gap = (low_here - high).clip(lower_bound=0) + (high_here - low).clip(upper_bound=0)
    training, now = share(there, trained.patients), share(here, patients)
    telling = (training.is_not_null() & now.is_not_null()) | (least_gap.abs() >= MARKED)
    table = (
        columns.with_columns(name=feature_names(columns, get_descriptions(records)))
        .filter(
            pl.when(counted).then(telling).otherwise(pl.min_horizontal(there, here) >= min_count)
        )
        .select(
            pl.col("name").str.replace(": how often recorded$", ": recorded at all"),
            measure=pl.when(counted).then(pl.lit("share")).otherwise(pl.lit("median")),
            # Two digits, since a median is some patient's own value.
            training=pl.when(counted).then(training).otherwise("median").round_sig_figs(2),
            here=pl.when(counted).then(now).otherwise("typical").round_sig_figs(2),
            difference=pl.when(counted).then(least_gap).otherwise("shift").round(2),
        )
    )
    return table.sort(pl.col("difference").abs(), "name", descending=[True, False])
