"""The examples and the manual's code run as a user would run them, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DECIMAL = re.compile(r"-?\d+\.\d+")


def _run(*arguments, folder=ROOT):
    child = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=900
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


def _blocks(pattern, page):
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


def _code(page):
    return _blocks(r"^```python\n(.*?)^```", page)


def _shown(page):
    """The lines of each text block that directly follows code."""
    blocks = _blocks(r"^```\n\n```text\n(.*?)^```", page)
    return [line for block in blocks for line in block.splitlines()]


def _is_same(shown, printed):
    """But for spaces, and for the last digit to which a number is rounded."""
    words = [DECIMAL.sub("#", line).split() for line in (shown, printed)]
    wanted, found = (list(map(float, DECIMAL.findall(line))) for line in (shown, printed))
    return words[0] == words[1] and found == pytest.approx(wanted, abs=0.0015, rel=1e-5)


MANUAL = ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))


@pytest.mark.parametrize("page", list(filter(_code, MANUAL)), ids=lambda page: page.name)
def test_code_on_a_page_prints_what_it_shows(page, tmp_path):
    """In a folder of its own, as it may write files."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    output = _run("-c", "\n".join(_code(page)), folder=tmp_path)
    printed = iter(output.splitlines())
    for line in _shown(page):
        assert any(_is_same(line, own) for own in printed), f"{line!r} is not in\n{output}"


def _prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def _links(page):
    return re.findall(r"\]\((?!https://)([^)#\s]*)#?([^)\s]*)\)", _prose(page))


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in _links(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in _anchors(target), f"{path}#{anchor}"


def test_readme_names_each_page_without_a_relative_link():
    """PyPI shows it without the other files."""
    readme = ROOT / "README.md"
    assert not _links(readme)
    named = set(re.findall(r"`(docs/\w+\.md)`", readme.read_text()))
    assert named == {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}


def test_csv_example_recovers_the_simulated_slope():
    output = _run("examples/fit_csv.py")
    slope, se = map(float, re.search(r"^skill +(\S+) +(\S+)$", output, re.MULTILINE).groups())
    assert abs(slope - 0.7) < 3 * se < 0.15
    assert "skillmodels agree" in output


def test_demo_reaches_the_same_optimum_twice():
    output = _run("examples/demo.py")
    ours, theirs = map(float, re.findall(r"^skillmodels\S* +(-\S+)", output, re.MULTILINE))
    assert ours == pytest.approx(theirs, rel=1e-6)


def test_install_check():
    assert _run("-m", "skillmodels_rs").count(": ok") == 2
