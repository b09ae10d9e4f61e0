"""In a process that runs tests: selects them, tells of each, and interrupts one when asked to."""

from __future__ import annotations

import collections
import contextlib
import faulthandler
import os
import signal
import warnings
from typing import TYPE_CHECKING, Any

import pytest

from .channel import Channel, text_of

if TYPE_CHECKING:
    from collections.abc import Generator

    Wrapper = Generator[None, Any, None]
else:
    Wrapper = Any


class Drain:
    """Passes over the remaining tests once one has been interrupted.

    `session.shouldstop` would not do: older xdist workers ignore it, and pytest-cov loses its data.
    """

    has_begun = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self) -> bool | None:
        return True if self.has_begun else None


class Executor:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        self.config = config
        self.channel = channel
        self.is_worker = hasattr(config, "workerinput")
        self.drain = Drain()
        self.names: dict[pytest.Item, str] = {}
        self.namesakes: collections.Counter[str] = collections.Counter()
        self.running: str | None = None
        self.reports: list[pytest.TestReport] = []
        # Whether the test or one of its fixtures has control, so that pytest catches what is raised.
        self.can_raise = False
        # Why the running test was interrupted, and whether it fails for that.
        self.interruption: tuple[str, bool] | None = None

    def name_of(self, item: pytest.Item) -> str:
        if item not in self.names:
            name = text_of(item.nodeid)
            self.namesakes[name] += 1
            self.names[item] = name if self.namesakes[name] == 1 else f"{name} #{self.namesakes[name]}"
        return self.names[item]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection(self) -> Wrapper:
        self.channel.hide()
        yield

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        # Before xdist adds its group to the id.
        self.name_of(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        yield
        if self.channel.plan["tests"] is not None:
            by_name = {self.name_of(item): item for item in items}
            if not all(name in by_name for name in self.channel.plan["tests"]):
                for old, new in renamed(self.channel.load("../listed") or [], list(by_name)):
                    by_name[old] = by_name.pop(new)
                    self.names[by_name[old]] = old
            items[:] = [by_name[name] for name in self.channel.plan["tests"] if name in by_name]

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        if self.channel.plan["is_first"] and not self.is_worker:
            self.channel.keep("deselected", len(items))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.channel.keep("collected", self.serialised(report))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self.channel.plan["tests"] is None:
            self.channel.tell("listed", [self.name_of(item) for item in session.items])

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage, when: str, nodeid: str) -> None:
        if when == "runtest" or (when == "collect" and self.channel.plan["is_first"]):
            place = (warning_message.filename, warning_message.lineno)
            self.channel.keep("warned", str(warning_message.message), warning_message.category.__name__, *place,
                              when, nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtestloop(self) -> Wrapper:
        # Registered this late, it comes before every other plug-in that runs tests.
        self.config.pluginmanager.register(self.drain)
        number = self.channel.plan["signal"]
        # Only the main thread can have handlers. Without them, the signal kills the process.
        with contextlib.suppress(ValueError, OSError):
            signal.signal(number, self.interrupt)
            # This runs at once, even inside a native call, which Python's own handler waits for.
            stack = self.channel.open(f"{self.channel.folder}/stack-{self.channel.pid}",
                                      os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            faulthandler.register(number, stack, all_threads=False, chain=True)
        yield

    def interrupt(self, _number: int, _frame: object) -> None:
        __tracebackhide__ = True
        order = self.channel.load(f"interrupt-{self.channel.pid}")
        if order is not None and order["test"] == self.running:
            self.interruption = (order["reason"], order["fails"])
            if self.can_raise:
                pytest.fail(order["reason"])

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        self.drain.has_begun = self.drain.has_begun or self.channel.is_ending()
        if self.drain.has_begun:
            yield
            return
        self.running, self.reports, self.interruption = self.name_of(item), [], None
        self.channel.tell("started", self.running, self.channel.pid, self.is_worker)
        outcome = yield
        name, self.running = self.running, None
        # Ctrl-C and `pytest.exit` leave a test without a result.
        if outcome.excinfo is None:
            self.channel.keep("ran", name, [self.serialised(report) for report in self.reports])
            self.channel.tell("ended", name, *word_on(self.reports))

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Wrapper:
        self.can_raise = True
        yield
        self.can_raise = False

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Wrapper:
        outcome = yield
        if self.interruption is None or outcome.excinfo is not None:
            return
        (reason, fails), report = self.interruption, outcome.get_result()
        vars(report).pop("wasxfail", None)
        if not fails:
            report.outcome, report.longrepr, report.will_run_again = "passed", None, True
        elif not any(earlier.failed for earlier in self.reports):
            # It may have caught the exception, or be marked as expected to fail.
            if reason not in report.longreprtext:
                report.longrepr = reason
            report.outcome = "failed"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    def serialised(self, report: pytest.TestReport | pytest.CollectReport) -> object:
        return self.config.hook.pytest_report_to_serializable(config=self.config, report=report)


def renamed(before: list[str], now: list[str]) -> list[tuple[str, str]]:
    """Pairs the old and new names of tests whose parameters differ in each process, as a time or a port does.

    They are paired in order, and only where a function has as many new names as it has lost.
    """
    functions: dict[str, tuple[list[str], list[str]]] = collections.defaultdict(lambda: ([], []))
    for side, (names, others) in enumerate([(before, set(now)), (now, set(before))]):
        for name in names:
            if name not in others:
                functions[name.partition("[")[0]][side].append(name)
    return [pair for old, new in functions.values() if len(old) == len(new) for pair in zip(old, new)]


def word_on(reports: list[pytest.TestReport]) -> tuple[str, str]:
    """A test's outcome, and the reason if it was skipped."""
    if any(report.failed for report in reports):
        return "failed", ""
    for report in reports:
        if report.skipped and not hasattr(report, "context"):
            if isinstance(report.longrepr, tuple):
                return "skipped", text_of(report.longrepr[2])
            return "skipped", "it failed, as expected"
    return "passed", ""
