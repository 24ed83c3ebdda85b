"""The report of an external validation."""

from dataclasses import replace

import polars as pl

from cohora.report import Block, Section, Table, Text
from cohora.report.cells import HIDDEN
from cohora.studies.risks import Compared
from cohora.studies.sections import (
    checklist,
    finding,
    performance,
    population,
    records,
    subgroups,
    use,
)
from cohora.studies.sections.billing import BillingComparison
from cohora.studies.sections.control import NegativeControl
from cohora.studies.sections.tested import Estimate, Tested
from cohora.studies.sections.yardstick import Yardstick
from cohora.studies.validate.differences import BROADER, KNOWN, MARKED, UNKNOWN, code_use, drift
from cohora.studies.validate.model import RECALIBRATED
from cohora.studies.validate.original import Original, Unseen

_SHOWN = 15
_REUSED_MAP = (
    "These records were read with the map of the training records. If their source uses other "
    "codes or conventions, give its own with --map."
)


def sections(
    tested: Tested,
    original: Original,
    unseen: Unseen,
    notes: list[str],
    lace: Yardstick,
    control: NegativeControl,
    billing: BillingComparison | None,
) -> list[Section]:
    setup = tested.setup
    where = "in these records" if unseen.others else "in the patients it was fitted on"
    found = finding.blocks(tested, control, billing, "The saved model", where)
    compared = original.model.compared(setup.records, setup.cohort.labelled)
    differences = (
        [_coverage(tested, compared), _drift(tested, compared, original)] if compared else []
    )
    caveats = [*notes, *unseen.caveats, *finding.caveats(tested)]
    if setup.reused_map:
        caveats.append(_REUSED_MAP)
    # A cut-off is of use only on the scale of the risks that `predict` will give.
    kept = replace(tested, model=RECALIBRATED) if setup.study.recalibrate else tested
    report = [
        Section("The finding", [*(Text(note, lead=True) for note in notes), *found]),
        *population.sections(setup),
        Section("Performance", _performance(tested, original)),
        performance.section(tested),
        control.build_section(original.title, "other patients of these records, in five folds"),
        *([billing.build_section()] if billing else []),
        *differences,
        *lace.sections,
        use.section(kept, lace.predictions),
        subgroups.section(kept),
        Section("Caveats", records.caveats(setup, caveats)),
        records.section(setup, setup.cohort),
    ]
    answers = _checklist(tested, unseen, compared is not None)
    trained = compared.trained if compared else None
    return [*report, checklist.section(tested, answers, original.model, trained, report)]


def _performance(tested: Tested, original: Original) -> list[Block]:
    blocks: list[Block] = [performance.metrics(tested)]
    if original.metrics is not None:
        before, now = Estimate.of(original.metrics, original.name, "auroc"), tested.metric("auroc")
        text = f"The AUROC is {now.text()} here, and was {before.text()} on its own test patients."
        blocks.insert(0, Text(text))
    if RECALIBRATED in tested.predictions["model"]:
        how = (
            "fits to other patients, in ten folds, whose small differences can move the AUROC"
            if tested.setup.split is None
            else "a fit to the training patients"
        )
        blocks.append(
            Text(
                "Recalibration gives the risks a new intercept and slope, which changes their "
                f"level and not their order. Its figures come from {how}. This run's model is the "
                "recalibrated one, and so is that of the cut-offs, the decision curve and the "
                "groups below."
            )
        )
    return blocks


def _coverage(tested: Tested, compared: Compared) -> Section:
    setup, patients = tested.setup, pl.col("patients")
    used = code_use(setup.records, setup.cohort.labelled, compared)
    shares = {
        status: (patients.filter(pl.col("status") == status).sum() / patients.sum()).round(2)
        for status in (KNOWN, BROADER, UNKNOWN)
    }
    table = (
        used.filter(patients.max().over("kind") >= tested.min_count)
        .group_by("kind")
        .agg(**shares)
        .sort(pl.col("kind") == "Other", "kind")
    )
    headings = {"kind": " ", KNOWN: "Known", BROADER: "Known by a broader code", UNKNOWN: "Unknown"}
    display = table.with_columns(_as_percent(pl.col(list(shares)))).rename(headings)
    blocks: list[Block] = [
        Text(
            "How much of these histories the model can read, counting each code once for each "
            "patient. Some is unknown even in its own records, as it passes over rare codes."
        ),
        Table("coverage", table, display=display),
    ]
    everyone = setup.cohort.labelled["patient_id"].n_unique()
    unknown = (
        used.filter(pl.col("status") == UNKNOWN, patients >= tested.min_count)
        .filter(~(everyone - patients).is_between(1, tested.min_count - 1))
        .select("code", "name", share=(patients / everyone).clip(0, 1).round(2))
        .head(_SHOWN)
    )
    if unknown.height:
        display = unknown.select(Name="name", Patients=_as_percent(pl.col("share")))
        caption = (
            "The commonest codes that the model does not know. It may know one by another name."
        )
        blocks.append(Table("unknown_codes", unknown, caption, display))
    return Section("Code coverage", blocks)


def _drift(tested: Tested, compared: Compared, original: Original) -> Section:
    if not original.knows_its_records:
        text = (
            "A model learned across sites keeps too rough a picture of its training records to "
            "measure drift by. Compare the baseline tables of the two reports."
        )
        return Section("Drift", [Text(text)])
    table = drift(tested.setup.records, compared, tested.min_count)
    if table.is_empty():
        return Section("Drift", [Text("There are too few patients to compare the records.")])
    marked = (table["difference"].abs() >= MARKED).any()
    top = table.head(_SHOWN)

    def worded(column: str) -> pl.Expr:
        number = pl.col(column).cast(pl.String).str.strip_suffix(".0")
        return (
            pl.when(pl.col("measure") == "share")
            .then(_as_percent(pl.col(column)))
            .otherwise(number)
            .fill_null(HIDDEN)
        )

    display = top.select(
        Feature="name",
        Training=worded("training"),
        Here=worded("here"),
        Difference=pl.Series([f"{one:+.2f}" for one in top["difference"]]),
    )
    verdict = "Some features differ markedly" if marked else "No feature differs markedly"
    return Section(
        "Drift",
        [
            Text(
                f"{verdict} from the training records. A standardised difference of 0.2 is small, "
                f"and one of {MARKED} or more is marked. It may lie in the patients, or only in "
                "how they are recorded."
            ),
            Table(
                "drift",
                table,
                "The greatest differences. Codes are given as shares of patients. Measurements are "
                "given as medians to two digits, and their difference is that of the means.",
                display,
            ),
        ],
    )


def _as_percent(share: pl.Expr) -> pl.Expr:
    return (share * 100).round().cast(pl.Int64).cast(pl.String) + "%"


def _checklist(tested: Tested, unseen: Unseen, compared: bool) -> dict[str, str]:
    patients = "its held-out patients" if unseen.is_internal else "other records"
    patients = patients if unseen.others else "the patients that it was fitted on"
    words, updated = tested.setup.wording, RECALIBRATED in tested.predictions["model"]
    return {
        "Title": f"{unseen.title}: a model of the risk of {words.outcome}.",
        "Objectives": (f"To evaluate a saved model, which predicts {words.moment}, in {patients}."),
        "Analytical methods": (
            "The model was applied as it was saved, with its own features and calibration."
            + (" It was then recalibrated." if updated else "")
        ),
        "Training versus evaluation": "See Code coverage and Drift."
        if compared
        else "Compare the baseline tables of the two reports.",
        "Class imbalance": "Nothing was resampled here; see the report of the saved run.",
        "Model development": "None here; see the report of the saved run.",
        "Model updating": "A new intercept and slope; see Performance." if updated else "None.",
    }
