"""In the last process of a run that took several. It runs nothing, and gives pytest the results of
the others, so that pytest and its plug-ins print one summary and write each file once."""

from __future__ import annotations

import contextlib
import json
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import pytest
from _pytest import timing

from .channel import Channel
from .executor import Wrapper
from .terminal import Terminal


class Replay:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        self.config = config
        self.plan = channel.plan["replay"]
        self.terminal = Terminal(config)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Wrapper:
        self.terminal.mute()
        # coverage.py would warn that this process has run nothing.
        with contextlib.suppress(KeyError, AttributeError):
            coverage = sys.modules["coverage"].Coverage.current()
            coverage._warn_no_data = coverage._warn_unimported_source = False
        # The summary and the JUnit file then give the time of the whole run.
        with pytest.MonkeyPatch.context() as patch:
            for name in ("time", "perf_counter"):
                clock = getattr(timing, name)
                patch.setattr(timing, name, lambda clock=clock: clock() - self.plan["seconds"])
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        session.testscollected = len(self.plan["results"])
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        hook, ran, collected = self.config.hook, {}, {}
        for kind, *facts in self.journal():
            if kind == "ran":
                ran[facts[0]] = facts[1]
            elif kind == "collected":
                collected[facts[0]["nodeid"]] = facts[0]
            elif kind == "deselected" and self.terminal.reporter is not None:
                self.terminal.reporter.stats.setdefault("deselected", []).extend([None] * facts[0])
            elif kind == "warned":
                self.warn(*facts)
        for data in collected.values():
            hook.pytest_collectreport(report=self.report_from(data))
        for result in self.plan["results"]:
            reports = [self.report_from(data) for data in ran.pop(result["test"], [])]
            if result["overrules"] or not reports:
                reports = overruled(reports, result)
            place = {"nodeid": reports[0].nodeid, "location": reports[0].location}
            hook.pytest_runtest_logstart(**place)
            for report in reports:
                hook.pytest_runtest_logreport(report=report)
            hook.pytest_runtest_logfinish(**place)
        if self.plan["exit"] is not None:
            pytest.exit(*self.plan["exit"])
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Wrapper:
        self.terminal.unmute()
        yield

    def journal(self) -> Iterator[list[Any]]:
        for path in self.plan["journals"]:
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as lines:
                for line in lines:
                    with contextlib.suppress(ValueError):
                        yield json.loads(line)

    def report_from(self, data: dict[str, Any]) -> Any:
        # JSON has no tuples.
        for key in ("location", "longrepr"):
            if isinstance(data.get(key), list):
                data[key] = tuple(data[key])
        return self.config.hook.pytest_report_from_serializable(config=self.config, data=data)

    def warn(self, text: str, category: str, file: str, line: int, when: str, nodeid: str) -> None:
        kind = type(category, (Warning,), {})
        message = warnings.WarningMessage(kind(text), kind, file, line)
        facts = {"warning_message": message, "when": when, "nodeid": nodeid, "location": None}
        self.config.hook.pytest_warning_recorded.call_historic(kwargs=facts)


def overruled(reports: list[Any], result: dict[str, Any]) -> list[Any]:
    """The reports of a test whose verdict is hostalloc's. They keep its output and its traceback."""
    name, outcome, text = result["test"], result["outcome"], result["text"]
    file, _, title = name.partition("::")
    nodeid, location = (reports[0].nodeid, reports[0].location) if reports else (name, (file, None, title or name))
    longrepr: Any = {"passed": None, "skipped": (file, 0, text), "failed": text}[outcome]
    for report in reports:
        crash = getattr(report.longrepr, "reprcrash", None)
        if outcome == "failed" and crash is not None and "hostalloc: " in crash.message:
            longrepr = report.longrepr
            longrepr.addsection("hostalloc", text)
            break
    sections = reports[-1].sections if reports else []
    properties = reports[-1].user_properties if reports else []
    duration = sum(report.duration for report in reports)
    phases: list[Any] = [("setup", "passed", None, 0), ("call", outcome, longrepr, duration),
                         ("teardown", "passed", None, 0)]
    return [pytest.TestReport(nodeid, location, {}, word, why, when, sections, seconds, user_properties=properties)
            for when, word, why, seconds in phases]
