import logging
from types import SimpleNamespace

import pytest

from router_heads.storage import progress
from router_heads.storage.progress import with_progress


@pytest.fixture
def clock(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "router_heads")
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def _lines(clock, caplog, items, seconds_each):
    caplog.clear()
    for _ in with_progress(range(items), "Working"):
        clock.now += seconds_each
    return caplog.messages


def test_a_quick_loop_is_silent_and_a_slow_one_has_a_bounded_number_of_lines(clock, caplog):
    assert _lines(clock, caplog, 100, 0.001) == []
    assert _lines(clock, caplog, 8, 0.5) == ["Working: 25%", "Working: 50%", "Working: 75%"]
    assert _lines(clock, caplog, 1000, 60) == [f"Working: {share}%" for share in range(5, 100, 5)]


def test_only_the_outer_loop_is_shown_and_one_that_is_left_hides_no_later_one(clock, caplog):
    for _ in with_progress(range(2), "Outer"):
        for _ in with_progress(range(3), "Inner"):
            clock.now += 5
    assert caplog.messages == ["Outer: 50%"]
    for _ in with_progress(range(2), "Left"):
        break
    assert _lines(clock, caplog, 2, 5) == ["Working: 50%"]


def test_a_terminal_gets_a_bar_in_place_of_lines(clock, caplog, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert _lines(clock, caplog, 4, 5) == []
    printed = capsys.readouterr()
    assert ("Working" in printed.err, printed.out) == (True, "")
