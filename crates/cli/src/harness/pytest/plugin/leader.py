"""In the process that the watcher started, which under xdist runs no test itself."""

from __future__ import annotations

import contextlib
from typing import Any

import pytest

from .channel import Channel, text_of
from .executor import Wrapper
from .terminal import Terminal

# With another seed, a later process could give the tests other names.
SEEDS = ("randomly_seed", "random_order_seed")


class Leader:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        self.config = config
        self.channel = channel
        self.terminal = Terminal(config)
        self.reason = ""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionstart(self) -> Wrapper:
        options = vars(self.config.option)
        workers = len(options["tx"]) if options.get("dist", "no") != "no" else 0
        most_failures = 1 if options.get("stepwise") else options.get("maxfail") or None
        seeds = {name: options[name] for name in SEEDS if name in options}
        self.channel.tell("session", workers, most_failures, seeds)
        if not self.channel.plan["is_first"]:
            self.terminal.mute()
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self.terminal.unmute()

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self) -> None:
        self.terminal.unmute()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return ("", "", "") if hasattr(report, "will_run_again") else None

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.reason = text_of(str(excinfo.value)) or excinfo.typename

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Wrapper:
        is_whole = self.channel.plan["tests"] is None and not self.channel.is_ending()
        if not is_whole or self.channel.plan["only_lists"]:
            self.terminal.mute()
            keep_cache_unchanged(self.config)
        status = int(session.exitstatus)
        yield
        gave_up = bool(session.shouldfail or session.shouldstop or self.reason)
        self.channel.tell("finished", status, gave_up, self.reason)
        if not is_whole:
            session.exitstatus = pytest.ExitCode.OK

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if (pid := pid_of(node)) is not None:
            node.workerinput["hostalloc"] = self.channel.folder
            self.channel.tell("worker", pid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if error is not None:
            self.channel.tell("crashed", pid_of(node) or 0, f"worker {node.gateway.id!r} crashed while running it")


def pid_of(node: Any) -> int | None:
    """`None` for a worker on another machine."""
    with contextlib.suppress(AttributeError):
        if node.gateway.spec.popen:
            return int(node.gateway._io.popen.pid)
    return None


def keep_cache_unchanged(config: pytest.Config) -> None:
    """Or `--last-failed` and `--stepwise` would select other tests in the next process."""
    cache: Any = getattr(config, "cache", None)
    if cache is not None:
        store = cache.set
        cache.set = lambda key, value: key.startswith("cache/") or store(key, value)
