import subprocess
import sys
from xml.etree import ElementTree

import polars as pl
import pytest
from browsing import LAPTOP, PHONE, visit

from cohora.errors import CohoraError
from cohora.report import Chart, Data, Flow, Report, Section, Table, render
from cohora.report.charts import risk as charts

COUNTS = pl.DataFrame({"site": ["A", "B"], "patients": [1200, None], "rate": [0.12345, None]})
ESTIMATES = pl.DataFrame(
    {"model": ["a", "b"], "value": 0.7, "low": [0.6, None], "high": [0.8, None]}
)


def page(*blocks):
    return render(Report("Title", "Subtitle", [Section("Section", blocks)]))


@pytest.fixture(scope="module")
def rendered(report):
    return render(report)


def test_tables_and_figures_are_exported(rendered):
    assert list(rendered.tables) == ["attrition", "baseline", "metrics", "differences"]
    assert list(rendered.figures) == ["auroc", "roc", "recall", "calibration", "predictors"]
    assert rendered.tables["metrics"]["value"].dtype == pl.Float64
    assert all(svg in rendered.html for svg in rendered.figures.values())


def test_the_same_report_gives_the_same_bytes(report, rendered):
    assert render(report).html == rendered.html


def test_clipped_charts_get_stable_ids_of_their_own():
    spec = {"data": {"values": [{"x": 1}]}, "mark": {"type": "point", "clip": True}}
    blocks = [Chart(name, spec, "") for name in "ab"]
    first = page(*blocks)
    assert first.html == page(*blocks).html
    assert 'id="b-0"' in first.figures["b"]
    assert "url(#b-0)" in first.figures["b"]


def test_a_model_keeps_its_colour_in_a_chart_without_the_others():
    frames = {"both": ESTIMATES, "second": ESTIMATES[1:]}
    figures = page(*(Chart(k, charts.intervals(v, k), "") for k, v in frames.items())).figures
    both, second = (
        [dot.get("fill") for dot in ElementTree.fromstring(svg).findall(".//{*}path[@opacity='1']")]
        for svg in figures.values()
    )
    assert both[0] != both[1]
    assert second == both[1:]


def test_figures_are_valid_xml_whatever_the_text(hostile_text):
    frame = ESTIMATES.with_columns(model=pl.Series(["a\x00\x1b", "<b>&"]))
    svg = page(Chart("c", charts.intervals(frame, hostile_text), hostile_text)).figures["c"]
    texts = list(ElementTree.fromstring(svg).itertext())
    assert "<b>&" in texts
    assert "<script>" in "".join(texts)


def test_hidden_counts_are_explained_and_data_is_not_shown():
    html = page(Table("sites", COUNTS)).html
    assert all(text in html for text in (">1,200<", ">0.123<", ">hidden<", "not always a small"))
    assert "not always a small" not in page(Table("sites", COUNTS[:1])).html
    assert "1,200" not in page(Data("sites", COUNTS)).html


@pytest.mark.parametrize("column", ["patient_id", "SUBJECT_ID", "visit_id"])
def test_ids_are_refused(column):
    ids = ESTIMATES.with_columns(pl.lit(1).alias(column))
    spec = {"layer": [{"data": {"values": ids.to_dicts()}, "mark": "point"}]}
    blocks = [
        Table("t", ids),
        Table("t", COUNTS, display=ids),
        Data("t", ids),
        Chart("c", spec, ""),
    ]
    for block in blocks:
        with pytest.raises(CohoraError, match=column):
            page(block)
    with pytest.raises(CohoraError, match=column):
        charts.intervals(ids, "AUROC")


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([Data("../sites", COUNTS)], "lower-case"),
        ([Data("sites", COUNTS), Table("sites", COUNTS)], "Two tables"),
        ([Table("sites", COUNTS, highlight=2)], "cannot be highlighted"),
        ([Flow(COUNTS)], "hide_attrition"),
        ([Chart("c", {}, "")], "could not be drawn"),
    ],
)
def test_bad_blocks_are_refused(blocks, message):
    with pytest.raises(CohoraError, match=message):
        page(*blocks)


def test_charts_of_no_rows_still_draw():
    numbers = ["recall", "precision", "predicted", "observed", "low", "high", "value", "importance"]
    schema = dict.fromkeys([*numbers, "false_positive_rate", "true_positive_rate"], pl.Float64)
    none = pl.DataFrame(schema=schema | dict.fromkeys(["model", "name", "direction"], pl.String))
    specs = [charts.roc(none), charts.precision_recall(none, None), charts.calibration(none)]
    specs += [charts.intervals(none, "AUROC"), charts.predictors(none)]
    assert len(page(*(Chart(f"c{n}", spec, "") for n, spec in enumerate(specs))).figures) == 5


def test_heavy_libraries_load_only_when_needed():
    code = """
import sys, cohora.report.spreadsheet
assert not {'jinja2', 'scipy', 'vl_convert'} & set(sys.modules)
from cohora.report import Report, render
render(Report('a', 'b', []))
assert 'vl_convert' not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.browser
@pytest.mark.parametrize("width", [LAPTOP, PHONE])
def test_in_a_browser(browser, rendered, tmp_path, width):
    path = tmp_path / "report.html"
    path.write_text(rendered.html, encoding="utf-8")
    with visit(browser, path, width) as tab:
        first, second, *_ = boxes = [one.bounding_box() for one in tab.get_by_role("img").all()]
        assert len(boxes) == 5
        assert (first["y"] == second["y"]) == (width == LAPTOP)
        assert "LightGBM" in tab.locator(".highlight").inner_text()


@pytest.mark.browser
def test_hostile_text_stays_text(browser, hostile_report, hostile_text, tmp_path):
    path = tmp_path / "report.html"
    path.write_text(render(hostile_report).html, encoding="utf-8")
    with visit(browser, path, PHONE) as tab:
        assert "<script>alert(1)" in "".join(tab.locator("svg").all_text_contents())
        assert tab.locator("script, img, [onerror]").count() == 0
        for place in (
            "h1",
            ".banner",
            ".lead",
            ".tiles",
            ".flow",
            "th",
            "td",
            "li",
            "footer",
        ):
            assert hostile_text in "".join(tab.locator(place).all_text_contents()), place
