from xml.etree import ElementTree

import pytest
from browsing import PHONE, browser, visit  # noqa: F401

from cohora.report import Node, Report, Section, Text, Tree, render

HOSTILE = '</script><img src=x onerror="alert(1)"> & \x00'
WORDS = ("Chronic obstructive pulmonary disease with exacerbation", "WWW MMM HEART FAILURE", "Gout")

# Labels are turned, so each pair is tested along both one's axes and the other's.
LABELS = """(selector) => {
  const boxes = [...document.querySelectorAll(selector)].filter((t) => t.textContent).map((t) => {
    const b = t.getBBox(), m = t.getScreenCTM();
    const corners = [[0, 0], [1, 0], [1, 1], [0, 1]].map(([x, y]) =>
      new DOMPoint(b.x + x * b.width, b.y + y * b.height).matrixTransform(m));
    return { corners, axes: [[m.a, m.b], [m.c, m.d]], height: b.height * Math.hypot(m.c, m.d) };
  });
  const along = (box, [x, y]) => box.corners.map((c) => c.x * x + c.y * y);
  const apart = (a, b) => [...a.axes, ...b.axes].some((axis) => {
    const p = along(a, axis), q = along(b, axis);
    return Math.max(...p) <= Math.min(...q) || Math.max(...q) <= Math.min(...p);
  });
  let overlaps = 0;
  boxes.forEach((a, i) => boxes.slice(0, i).forEach((b) => (overlaps += !apart(a, b))));
  return { count: boxes.length, overlaps, height: Math.min(...boxes.map((box) => box.height)) };
}"""


def tree(name="tree", first="Sepsis"):
    """Three levels of ten: 1,110 nodes under the root."""
    nodes = [Node(-1, "All patients", "", ["9,999", None], 1)]

    def grow(parent, code):
        for digit in range(10 if len(code) < 4 else 0):
            label = first if len(nodes) == 1 else WORDS[len(nodes) % 3]
            nodes.append(Node(parent, label, f"{code}{digit}", [f"n{code}{digit}", "0.5"], 0.3))
            grow(len(nodes) - 1, f"{code}{digit}")

    grow(0, "C")
    return Tree(name, "All patients", ["Patients", "Loading"], nodes)


def rendered(*blocks):
    return render(Report("Title", "Subtitle", [Section("Section", blocks)]))


def saved(folder, *blocks):
    (folder / "report.html").write_text(rendered(*blocks).html, encoding="utf-8")
    return folder / "report.html"


def test_only_a_page_with_a_tree_may_run_a_script():
    assert "script" not in rendered(Text("words")).html
    page = rendered(tree(first=HOSTILE))
    assert page.html.count("script-src 'sha256-") == 1
    assert len(ElementTree.fromstring(page.figures["tree"]).findall(".//{*}circle")) == 1111


@pytest.mark.browser
def test_clicks_keys_search_and_zoom(browser, tmp_path):  # noqa: F811
    with visit(browser, saved(tmp_path, tree())) as tab:
        nodes, details = tab.get_by_role("treeitem"), tab.locator(".details")
        assert nodes.count() == 111
        tab.locator('[data-path="C3>C35"] .dot').click()
        assert (nodes.count(), "nC35" in details.inner_text()) == (121, True)
        tab.locator('[data-path="C3>C35"] text').click()
        assert nodes.count() == 111
        for key in ("ArrowDown", "ArrowRight", "ArrowRight"):
            tab.keyboard.press(key)
        assert (nodes.count(), "nC360" in details.inner_text()) == (121, True)
        tab.get_by_role("button", name="Shut all").click()
        assert nodes.count() == 11

        tab.get_by_role("searchbox").fill("c742")
        match = tab.locator(".match")
        assert match.get_attribute("data-path") == "C7>C74>C742"
        assert match.locator("text").text_content()
        tab.get_by_role("searchbox").fill("SEPS")
        assert (tab.locator(".found").inner_text(), match.count()) == ("1 match", 1)
        tab.get_by_role("searchbox").fill("nothing like it")
        assert tab.locator(".found").inner_text() == "No matches"

        def place():
            return tab.locator('[data-path="C2"] .dot').bounding_box()["x"]

        before, box = place(), tab.locator(".canvas").bounding_box()
        tab.get_by_role("button", name="Zoom in").click()
        zoomed = place()
        assert zoomed > before + 10
        tab.mouse.move(box["x"] + 20, box["y"] + 300)
        tab.mouse.down()
        tab.mouse.move(box["x"] + 70, box["y"] + 300, steps=2)
        tab.mouse.up()
        assert place() == pytest.approx(zoomed + 50, abs=1)


@pytest.mark.browser
@pytest.mark.slow
def test_labels_are_legible_at_a_thousand_nodes(browser, tmp_path):  # noqa: F811
    with visit(browser, saved(tmp_path, tree())) as tab:
        tab.get_by_role("button", name="Open all").click()
        counts = []
        for _ in range(5):
            labels = tab.evaluate(LABELS, ".canvas text")
            assert (labels["overlaps"], labels["height"] >= 11) == (0, True)
            counts.append(labels["count"])
            tab.evaluate("for (const _ of 'ab') document.querySelector('.zoom-in').click()")
        assert (counts[0] > 100, counts[-1]) == (True, 1110)
        tab.emulate_media(media="print")
        assert not tab.locator(".canvas").is_visible()
        labels = tab.evaluate(LABELS, ".still svg text")
        assert (labels["count"], labels["overlaps"]) == (110, 0)
    page = browser.new_page()
    page.set_content(rendered(tree()).figures["tree"])
    labels = page.evaluate(LABELS, "text")
    page.close()
    assert (labels["count"], labels["overlaps"]) == (1110, 0)


@pytest.mark.browser
def test_hostile_names_stay_text_side_by_side_on_a_phone(browser, tmp_path):  # noqa: F811
    with visit(browser, saved(tmp_path, tree("a", HOSTILE), tree("b")), PHONE) as tab:
        tab.locator('#tree-a [data-path="C0"] .dot').click()
        assert tab.locator("#tree-a h4").text_content() == HOSTILE
        assert tab.locator("#tree-b h4").text_content() == "All patients"
        assert tab.locator("img, [onerror]").count() == 0


@pytest.mark.browser
def test_without_scripts_the_still_picture_shows(browser, tmp_path):  # noqa: F811
    page = browser.new_page(java_script_enabled=False)
    page.goto(saved(tmp_path, tree()).as_uri())
    assert page.locator(".still svg").is_visible()
    assert not page.locator(".explorer").is_visible()
    page.close()
