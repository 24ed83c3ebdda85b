"""A real browser for reports. Import the ``browser`` fixture in a conftest, and call ``visit``."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, sync_playwright

LAPTOP, PHONE = 1280, 375

_NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    executable = next(filter(None, map(shutil.which, _NAMES)), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=executable, args=["--disable-gpu", "--disable-quic"]
        )
        yield chromium
        chromium.close()


@contextmanager
def visit(browser: Browser, report: Path, width: int = LAPTOP) -> Iterator[Page]:
    """Open a report, and on leaving check what must hold of every report.

    It asked for nothing, logged no error, ran no script, does not scroll sideways, and each chart
    is visible, described, and has all its text inside its frame.
    """
    address = report.resolve().as_uri()
    problems: list[str] = []
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
    page.on("request", lambda one: one.url == address or problems.append(f"request {one.url}"))
    page.on("console", lambda one: one.type != "error" or problems.append(one.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("dialog", lambda one: (problems.append(f"dialog {one.message}"), one.dismiss()))
    try:
        page.goto(address)
        yield page
        problems += page.evaluate(_LAYOUT_PROBLEMS)
        assert not problems, problems
    finally:
        page.close()


_LAYOUT_PROBLEMS = """() => {
  const problems = [];
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) problems.push("the page scrolls sideways");
  for (const svg of document.querySelectorAll("figure > svg")) {
    const frame = svg.getBoundingClientRect();
    const label = svg.getAttribute("aria-label");
    if (!label) problems.push("a chart has no description");
    if (frame.width < 200 || frame.height < 50) problems.push(`too small: ${label}`);
    for (const text of svg.querySelectorAll("text")) {
      const box = text.getBoundingClientRect();
      if (box.width && (box.left < frame.left - 1 || box.right > frame.right + 1))
        problems.push(`cut off: ${text.textContent}`);
    }
  }
  return problems;
}"""
