"""What the suites for pytest have in common."""

from __future__ import annotations

import os
import time

MIB = 1 << 20


def log(word: str) -> None:
    with open(os.environ["LOG"], "a") as file:
        file.write(word + "\n")


def take(mib: int) -> bytes:
    return b"x" * (mib * MIB)


def run_away(blocks: list[bytes]) -> None:
    """Bounded, in case nothing stops it."""
    while len(blocks) < 100:
        blocks.append(take(2))
        time.sleep(0.004)
    time.sleep(20)


def await_log(word: str) -> None:
    deadline = time.monotonic() + 50
    while time.monotonic() < deadline:
        with open(os.environ["LOG"]) as file:
            if word in file.read().split():
                return
        time.sleep(0.01)
    raise TimeoutError(word)
