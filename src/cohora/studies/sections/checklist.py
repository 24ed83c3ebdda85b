"""The 27 items of TRIPOD+AI (Collins and others, BMJ 2024), as far as a run can answer them."""

from collections.abc import Mapping, Sequence

import polars as pl

from cohora.features import families
from cohora.features.named import COUNT, VALUE
from cohora.records import events as ev
from cohora.report import Section, Table, Text
from cohora.report.cells import format_count
from cohora.studies.matching import Trained
from cohora.studies.risks import Scorer
from cohora.studies.sections import population
from cohora.studies.sections.tested import ENOUGH_OUTCOMES, Tested

# Each item, and what only a study's authors can supply for it.
_ITEMS = {
    "Title": "",
    "Abstract": "Write the abstract around these figures.",
    "Background": "The clinical need, the intended users, and known inequalities.",
    "Objectives": "",
    "Data": "Why these records, and how well they stand for the intended patients.",
    "Participants": "The setting, and any treatments that bear on the outcome.",
    "Data preparation": "Anything done before the records reached cohora.",
    "Outcome": "",
    "Predictors": "",
    "Sample size": "Why that size is enough.",
    "Missing data": "",
    "Analytical methods": "",
    "Class imbalance": "",
    "Fairness": "What will be done about any difference.",
    "Model output": "The threshold that will be acted on, and why.",
    "Training versus evaluation": "",
    "Ethical approval": "The approving board, and consent or its waiver.",
    "Open science": (
        "Funding, conflicts of interest, protocol, registration and access to the data."
    ),
    "Patient and public involvement": "Who was involved, or that nobody was.",
    "Participants (results)": "",
    "Model development": "",
    "Model specification": "Whether the model can be shared.",
    "Model performance": "",
    "Model updating": "",
    "Interpretation": "The results beside earlier studies, and what they mean for fairness.",
    "Limitations": "Those that the records cannot show.",
    "Usability": "Who acts on a risk, with what training, and the next steps.",
}
_PREDICTOR_NAMES = {families.AGES: "age", "sexes": "sex", "ethnicities": "ethnicity"}
_IMPUTATION = {"encounters": "the training minimum"}
_OF_LABELS = "What the label means, and how, when and by whom it was decided."


def section(
    tested: Tested,
    own: Mapping[str, str],
    model: Scorer,
    trained: Trained | None,
    report: Sequence[Section],
) -> Section:
    """Fill in the checklist from the run.

    `own` answers the items that depend on the kind of study, `trained` has the features of `model`
    if they are named, and `report` holds the other sections.
    """
    tables = {
        block.name: block.frame
        for part in report
        for block in part.blocks
        if isinstance(block, Table)
    }
    answers = _answers(tested) | _describe_model(tested, model, trained, tables) | dict(own)
    items = _ITEMS | ({} if tested.setup.task else {"Outcome": _OF_LABELS})
    table = pl.DataFrame(
        [
            (f"{number}. {topic}", answers.get(topic), needed or None)
            for number, (topic, needed) in enumerate(items.items(), 1)
        ],
        ["item", "from_this_run", "authors_to_add"],
        orient="row",
    )
    display = table.select(
        pl.col("item").alias("Item"),
        pl.col("from_this_run").alias("From this run"),
        pl.col("authors_to_add").fill_null("").alias("For you to add"),
    )
    text = "What a journal or a review board will ask for, filled in as far as the run can."
    return Section("TRIPOD+AI checklist", [Text(text), Table("tripod", table, display=display)])


def _answers(tested: Tested) -> dict[str, str]:
    setup, words = tested.setup, tested.setup.wording
    info, (rows, patients, cases) = setup.records.info, population.sizes(setup)
    size = f"{format_count(rows)} {words.units} of {format_count(patients)} patients"
    years = setup.cohort.labelled["time"].dt.year()
    period = (
        f"Index times run from {years.min()!s} to {years.max()!s}."
        if info.time == "calendar"
        else "They carry no true dates."
    )
    figures = (
        f"AUROC {tested.metric('auroc').text()}; calibration slope "
        f"{tested.metric('calibration_slope').text(2)}"
    )
    enough = "At least" if tested.cases >= ENOUGH_OUTCOMES else "Fewer than"
    return {
        "Abstract": f"{size.capitalize()}. {tested.titles[tested.model]}: {figures}.",
        "Data": (
            f"{'Simulated records' if info.simulated else 'Records'} ({info.source}). {period}"
        ),
        "Participants": "The rules, and how many each removed, are under Cohort flow.",
        "Data preparation": "The same rules for every patient"
        + (", after the renaming and recoding of a map" if info.map else "")
        + "; see The records.",
        "Outcome": words.definition
        + " It was read from the data by rule, blind to any risk." * (setup.task is not None),
        "Sample size": (
            f"The whole cohort: {size}, with {format_count(cases)} outcomes. {enough} "
            f"{ENOUGH_OUTCOMES} test patients had the outcome."
        ),
        "Open science": "study.toml holds every setting and version; cohora run repeats the study"
        + (", once the inputs that were in memory are saved." if setup.list_in_memory() else "."),
        "Participants (results)": "See Cohort flow and Baseline characteristics.",
        "Model specification": "The run's model folder holds it whole; cohora predict applies it.",
        "Model performance": (
            f"{figures}; Brier score {tested.metric('brier').text()}. Intervals are from a "
            "bootstrap over patients."
        ),
        "Limitations": "See Caveats.",
    }


def _describe_model(
    tested: Tested, model: Scorer, trained: Trained | None, tables: Mapping[str, pl.DataFrame]
) -> dict[str, str]:
    groups = tables.get("subgroups", pl.DataFrame({"characteristic": []}))["characteristic"]
    compared = _join_names([name.lower() for name in groups.unique(maintain_order=True)])
    fairness = (
        f"Discrimination and calibration are compared by {compared}."
        if compared
        else "No groups of test patients were large enough to compare."
    )
    usability = [
        "cohora predict stops on records that plainly differ from the training records.",
        *(["It needs the index times, from --at."] if model.requires_index_times else []),
        *(["--explain gives each patient's reasons."] if trained else []),
    ]
    cut_offs = " Putting it to use lists cut-offs." if "thresholds" in tables else ""
    answers = {
        "Predictors": "See the report of the saved run.",
        "Missing data": "Rows with an unknown outcome are left out and counted.",
        "Fairness": fairness,
        "Model output": f"A risk from 0 to 1.{cut_offs}",
        "Usability": " ".join(usability),
    }
    if trained is None:
        return answers
    predictors = _list_predictors(trained.columns)
    answers["Predictors"] = (
        f"The inputs, as known {tested.setup.wording.moment}: {_join_names(predictors)}. They are "
        "the features that enough training patients had."
    )
    protected = [name for name in ("age", "sex", "ethnicity") if name in predictors]
    answers["Fairness"] += (
        f" The predictors include {_join_names(protected)}."
        if protected
        else " The model has no demographic predictor."
    )
    statistics = set(trained.columns["statistic"])
    imputation = " or ".join(
        dict.fromkeys(_IMPUTATION.get(form, "the training mean") for form in trained.forms)
    )
    answers["Missing data"] = " ".join(
        [
            *(["An absent code counts as not present."] if COUNT in statistics else []),
            *(
                [f"An absent measurement enters the model as {imputation}."]
                if statistics - {COUNT}
                else []
            ),
            answers["Missing data"],
        ]
    )
    return answers


def _list_predictors(columns: pl.DataFrame) -> list[str]:
    """Name the kinds of feature among `columns`."""
    code = pl.col("code")
    kind = (
        pl.when(code.str.starts_with(ev.SITE))
        .then(pl.lit("site"))
        .when(code.str.starts_with("LEARNED//"))
        .then(pl.lit("learned features"))
        .when(code.str.contains("^(?:CHARLSON|ELIXHAUSER)"))
        .then(pl.lit("comorbidities"))
        .when(pl.col("statistic") == VALUE, code != ev.AGE)
        .then(pl.lit("the number and timing of visits"))
        .otherwise(families.get_feature_family())
    )
    kinds = columns.select(kind).to_series().drop_nulls().unique()
    # Any other family is named after a prefix in the records' own codes.
    names = {_PREDICTOR_NAMES.get(name, name) for name in kinds if not name.endswith(" codes")}
    has_others = kinds.str.ends_with(" codes").any()
    return [*sorted(names), *(["other coded facts and measurements"] if has_others else [])]


def _join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
