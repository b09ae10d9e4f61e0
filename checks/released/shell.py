"""Runs the programs that a check needs."""

import os
import subprocess
from pathlib import Path


class Broken(Exception):
    """A promise that no longer holds."""


def call(*command: object, cwd: Path | str | None = None, status: int = 0, seconds: int | None = 300,
         **variables: object) -> str:
    """The standard output of a command that must end with `status`."""
    words = [str(word) for word in command]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    try:
        done = subprocess.run(words, cwd=cwd, env=environment, timeout=seconds, stdin=subprocess.DEVNULL,
                              capture_output=True, text=True, errors="replace", check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Broken(error) from error
    if done.returncode != status:
        raise Broken(f"{words[0]} ended with {done.returncode}, not {status}\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout
