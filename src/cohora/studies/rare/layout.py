"""The report's sections, in order."""

from cohora.report import Section, Text
from cohora.studies.rare import finding, performance, ranking
from cohora.studies.rare.model import RareModel
from cohora.studies.rare.results import Results
from cohora.studies.sections import population, records


def sections(results: Results, model: RareModel) -> list[Section]:
    setup = results.setup
    flow, *baseline = population.sections(setup)
    if results.own.find:
        opening = Text(f"Each stay is judged {setup.wording.moment}. {setup.wording.definition}")
        flow = Section(flow.title, [opening, *flow.blocks[1:]])
    return [
        Section("The finding", finding.blocks(results)),
        Section("Model comparison", performance.comparison(results)),
        Section("Negative control", performance.describe_negative_control(results)),
        *performance.describe_billing(results, model),
        Section("Number to review", performance.review(results)),
        Section("By share of labels", performance.shares(results)),
        Section("Ranking of codes", ranking.blocks(results)),
        flow,
        *baseline,
        Section("Caveats", records.caveats(setup, finding.caveats(results))),
        records.section(setup, setup.cohort),
    ]
