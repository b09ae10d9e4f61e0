"""What the watcher asks of this process, and how the process answers."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import sys
from typing import Any

VARIABLE = "__HOSTALLOC_PYTEST"
# The sampler looks for it in all that the process writes. JSON never has it.
MARK = b"\x1e"


def text_of(name: str) -> str:
    """Spells out the lone surrogates that stand for a file name's stray bytes."""
    return name.encode("utf-8", "backslashreplace").decode()


class Channel:
    # A test may replace these in their modules, as pyfakefs and `monkeypatch` do.
    _open = staticmethod(os.open)
    _read = staticmethod(os.read)
    _write = staticmethod(os.write)
    _close = staticmethod(os.close)
    _getpid = staticmethod(os.getpid)
    _flock = staticmethod(fcntl.flock)
    _encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str, skipkeys=True).encode
    _decode = json.JSONDecoder().decode

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.pid = os.getpid()
        self.plan: dict[str, Any] = self.load("plan")

    def load(self, name: str) -> Any:
        """A file of the watcher's, or `None`."""
        try:
            file = self.open(f"{self.folder}/{name}", os.O_RDONLY)
        except OSError:
            return None
        chunks = list(iter(lambda: self._read(file, 1 << 16), b""))
        self._close(file)
        return self._decode(b"".join(chunks).decode())

    def open(self, path: str, flags: int) -> int:
        return self._open(path, flags, 0o600)

    def is_ending(self) -> bool:
        """Whether a test of this batch has been interrupted, so that no other should begin."""
        return self.load("ending") is not None

    def tell(self, kind: str, *facts: object) -> None:
        self._append(self.plan["pipe"], os.O_RDWR, MARK, {kind: facts})

    def keep(self, kind: str, *facts: object) -> None:
        """Adds to the journal, from which the last process makes pytest's summary and files."""
        self._append(f"{self.folder}/journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT, b"", [kind, *facts])

    def _append(self, path: str, flags: int, mark: bytes, value: object) -> None:
        # A fork of a test can fall back into pytest's loop.
        if self._getpid() != self.pid:
            return
        # No descriptor stays open, since tests close and count them. The first line break ends
        # whatever a killed process left half written.
        with contextlib.suppress(OSError, ValueError):
            rest = b"\n" + mark + text_of(self._encode(value)).encode() + b"\n"
            file = self.open(path, flags)
            try:
                with contextlib.suppress(OSError):
                    self._flock(file, fcntl.LOCK_EX)
                while rest:
                    rest = rest[self._write(file, rest) :]
            finally:
                self._close(file)

    def hide(self) -> None:
        """Undoes the injection, so that tests and the programs that they start never meet it."""
        for name, separator, ours in self.plan["injected"]:
            entries = os.environ.get(name, "").split(separator)
            if entries == [ours]:
                del os.environ[name]
            elif ours in entries:
                os.environ[name] = separator.join(entry for entry in entries if entry != ours)
            sys.path[:] = [entry for entry in sys.path if entry != ours]
