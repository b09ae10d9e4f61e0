"""Hides the parts of pytest's output that another process of the run shows."""

from __future__ import annotations

import io
from typing import Any

import pytest


class Terminal:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.hidden: Any = None

    @property
    def reporter(self) -> Any:
        return self.config.pluginmanager.get_plugin("terminalreporter")

    def mute(self) -> None:
        if self.hidden is None and self.reporter is not None:
            writer = self.reporter._tw
            if writer.width_of_current_line:
                writer.line()
            writer.flush()
            self.hidden, writer._file = writer._file, io.StringIO()

    def unmute(self) -> None:
        if self.hidden is not None:
            self.reporter._tw.line()
            self.reporter._tw._file, self.hidden = self.hidden, None
            self.reporter.currentfspath = None
