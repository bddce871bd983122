"""The progress bar shows where somebody watches, and only for work that lasts."""

import io
import multiprocessing
import re
import sys

import pytest
import skillmodels_rs
from fits import estimate, model
from skillmodels_rs._fit import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def _shown(monkeypatch, stream, delay):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", delay)
    estimate(*model())
    return stream.getvalue()


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_it_shows_after_the_delay(monkeypatch, stream):
    assert "Fitting" in _shown(monkeypatch, stream(), delay=0)
    assert not _shown(monkeypatch, stream(), delay=3600)


def test_it_is_silent_in_a_log(monkeypatch):
    assert not _shown(monkeypatch, io.StringIO(), delay=0)


def test_it_is_silent_in_a_worker(monkeypatch):
    monkeypatch.setattr(multiprocessing, "parent_process", object)
    assert not _shown(monkeypatch, Terminal(), delay=0)


def test_it_adds_up_the_counts_of_several_calls(capsys):
    with progress.bar(True, "Work", "passes") as report:
        for done in (2, 5, 0, 1, 6, 0):
            report(done)
    assert "11 passes" in capsys.readouterr().err


def test_it_counts_the_passes_of_a_short_fit(capsys):
    skillmodels_rs.fit(*model()[:2], progress=True)
    assert int(re.findall(r"Fitting: (\d+) passes", capsys.readouterr().err)[-1]) > 3
