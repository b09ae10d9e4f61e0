"""The plug-in through which hostalloc follows pytest. PYTEST_DONT_REWRITE

Its files are gone once the run is over, so they must stay out of the user's coverage data, where
they would fail `coverage report`. coverage.py passes over code whose file name is in angle
brackets, so the other modules are loaded under such names.
"""

from __future__ import annotations

import contextlib
import os
import sys
import types

MODULES = ("channel", "terminal", "executor", "leader", "replay", "hooks")


def load(name: str) -> None:
    module = sys.modules[f"{__name__}.{name}"] = types.ModuleType(f"{__name__}.{name}")
    module.__package__ = __name__
    with open(os.path.join(os.path.dirname(__file__), f"{name}.py"), "rb") as source:
        exec(compile(source.read(), f"<hostalloc {name}>", "exec"), vars(module))  # noqa: S102


for each in MODULES:
    load(each)

from .hooks import pytest_cmdline_main, pytest_load_initial_conftests

__all__ = ["pytest_cmdline_main", "pytest_load_initial_conftests"]

with contextlib.suppress(KeyError, AttributeError):
    del sys.modules["coverage"].Coverage.current()._collector.data[os.path.realpath(__file__)]
