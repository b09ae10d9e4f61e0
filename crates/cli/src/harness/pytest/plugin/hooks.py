"""Decides what part this process has in the run, and adapts pytest's options to it."""

from __future__ import annotations

import contextlib
import os
import sys

import pytest

from .channel import VARIABLE, Channel
from .executor import Executor, Wrapper
from .leader import Leader
from .replay import Replay

# Taken once, so that a pytest that this one starts, in this process or another, is left alone.
unclaimed = [Channel(os.environ.pop(VARIABLE))] if VARIABLE in os.environ else []
for each in unclaimed:
    each.tell("loaded")
    if each.plan["appends_coverage"]:
        # `coverage run` replaces a file of data that it has not read.
        with contextlib.suppress(KeyError, AttributeError):
            sys.modules["coverage"].Coverage.current()._data.read()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Wrapper:
    if unclaimed and not unclaimed[0].plan["is_first"]:
        early_config.known_args_namespace.cov_append = True
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Wrapper:
    folder = getattr(config, "workerinput", {}).get("hostalloc")
    if folder is not None:
        config.pluginmanager.register(Executor(config, Channel(folder)))
    elif unclaimed:
        channel = unclaimed.pop()
        options = vars(config.option)
        options.update((name, value) for name, value in channel.plan["options"].items() if name in options)
        if channel.plan["replay"] is not None:
            config.pluginmanager.register(Replay(config, channel))
        else:
            config.pluginmanager.register(Leader(config, channel))
            config.pluginmanager.register(Undistributed(channel))
    yield


class Undistributed:
    """Whether xdist has workers run the tests is known only once it has been configured."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if not session.config.pluginmanager.has_plugin("dsession"):
            session.config.pluginmanager.register(Executor(session.config, self.channel))
