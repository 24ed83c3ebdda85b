"""The manual's examples run, its links lead somewhere, and its reference is the code's."""

import inspect
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

import cohora
from cohora.cli.commands import app
from cohora.models import CATALOGUE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A block with any other fence needs something that a test cannot have.
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    cohora.simulate(400, folder / "records")
    cohora.simulate(200, folder / "new-records", seed=1)
    shutil.copytree(ROOT / "examples", folder / "examples")
    return folder


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::cohora.CohoraWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(text(page))], ids=lambda page: page.stem
)
def test_the_examples_run(page, start, tmp_path, monkeypatch, request):
    if page.name != "README.md":
        shutil.copytree(start, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    request.addfinalizer(lambda: CATALOGUE.pop("bayes", None))
    names = {}
    for language, example in EXAMPLE.findall(text(page)):
        if language == "python":
            exec(compile(example, str(page), "exec"), names)
            continue
        for line in example.replace("\\\n", " ").splitlines():
            program, *arguments = shlex.split(line, comments=True) or ["pip"]
            assert program in {"cohora", "pip"}
            if program == "cohora":
                assert not app(arguments, standalone_mode=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(linked), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings
            ]


def test_each_command_has_a_page_that_the_readme_lists():
    names = [command.name or command.callback.__name__ for command in app.registered_commands]
    for name in [*names, *(group.name for group in app.registered_groups)]:
        assert f"(docs/{name}.md)" in text(PAGES[0])


def test_the_reference_has_every_function_with_its_parameters():
    reference = text(ROOT / "docs/python.md")
    for name in cohora.__all__:
        if inspect.isfunction(found := getattr(cohora, name)):
            parameters = list(inspect.signature(found).parameters.values())
            named = [one.name for one in parameters if one.kind != one.KEYWORD_ONLY]
            options = [one.name for one in parameters if one.kind == one.KEYWORD_ONLY]
            assert f"`{name}({', '.join([*named, *['*'] * bool(options), *options])})`" in reference
        else:
            assert f"`{name}`" in reference
    assert not [name for name in dir(cohora.models) if f"`{name}`" not in reference]
