"""The examples and the manual's Python code run as a user would run them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def _run(*arguments, folder=ROOT):
    child = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=900
    )
    assert child.returncode == 0, child.stderr
    return child.stdout


def _code(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if _code(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_on_a_page(page, tmp_path):
    """In a folder of its own, as it may write files."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    _run("-c", "\n".join(_code(page)), folder=tmp_path)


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
