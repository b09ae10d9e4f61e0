"""Writes a release's files, and checks that today's build reads them whole and writes their like."""

import fcntl
import json
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from shell import Broken, call

LOCK_FILE = "ledger-v1"
SHARED_LIMIT = "8MiB"
# The first holds its share, and the second waits for it.
CLAIMS = {'größe "holds"': 6 << 20, "waits": 5 << 20}
TESTS_FAILED = 101
# Advice that a report works out. It is not what a test did.
ADVICE = ("suggested_needs", "causes")
# What tells one entry of a list from another.
NAMES = ("package", "binary", "test", "event", "version", "outcome", "place", "name")


def write(folder: Path) -> None:
    folder.mkdir()
    write_records(folder / "records")
    call("suite", "grows", HOSTALLOC_REPORT=folder / "grown", GROWTH=8)
    with queue(folder / "records") as (lock_file, locks):
        shutil.copy(lock_file, folder)
        (folder / "locks.json").write_text(json.dumps(locks) + "\n")
    (folder / "report.json").write_text(report(folder))
    (folder / "comparison.json").write_text(comparison(folder))


def write_records(records: Path) -> None:
    with tempfile.TemporaryDirectory() as budget:
        variables: dict[str, Any] = {"HOSTALLOC_REPORT": records, "HOSTALLOC_SHARED_DIR": budget,
                                     "HOSTALLOC_SHARED_LIMIT": "1GiB"}
        call("suite", "--test-threads=1", status=TESTS_FAILED, **variables)
        call("suite", "--ignored", "is_killed", status=-signal.SIGKILL, **variables)
        call("gtest", **variables, HOSTALLOC_LIMIT="64MiB")


def report(folder: Path) -> str:
    return call("hostalloc", "report", folder / "records", "--format", "json")


def comparison(folder: Path) -> str:
    return call("hostalloc", "report", folder / "grown", "--format", "json", "--baseline", folder / "report.json",
                status=1)


@contextmanager
def queue(records: Path) -> Iterator[tuple[Path, list[list[Any]]]]:
    """A lock file that has CLAIMS in it, and the kind, start and end of each lock."""
    with tempfile.TemporaryDirectory() as budget, ExitStack() as processes:
        variables = {"HOSTALLOC_SHARED_DIR": budget, "HOSTALLOC_SHARED_LIMIT": SHARED_LIMIT,
                     "HOSTALLOC_REPORT": str(records), "HOSTALLOC_WAIT": "60s"}
        claimants = []
        for name, size in CLAIMS.items():
            claimant = processes.enter_context(subprocess.Popen(
                ["client", name, str(size)], env=os.environ | variables,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT))
            assert claimant.stdout
            claimant.stdout.readline()  # It says that it holds its share, or waits for it.
            claimants.append(claimant)
        try:
            yield Path(budget, LOCK_FILE), [lock for claimant in claimants for lock in locks_of(claimant.pid)]
            time.sleep(0.05)  # So that its record shows the wait.
        finally:
            for claimant in claimants:
                claimant.communicate()


def locks_of(pid: int) -> list[list[Any]]:
    locks = re.findall(rf"POSIX +ADVISORY +(\w+) +{pid} \S+ (\d+) (\d+)", Path("/proc/locks").read_text())
    return [[kind, int(first), int(last)] for kind, first, last in locks]


def require_within(old: Any, new: Any, where: str, *, same_values: bool = True) -> None:
    """`new` may have more fields than `old`, and its named entries may be in another order."""
    if isinstance(old, dict) and isinstance(new, dict):
        for field, value in old.items():
            if field not in new:
                raise Broken(f"{where} has lost `{field}`")
            if field not in ADVICE:
                require_within(value, new[field], f"{where}.{field}", same_values=same_values)
    elif isinstance(old, list) and isinstance(new, list):
        if all(isinstance(entry, dict) and entry.keys() & NAMES for entry in old + new):
            require_within(by_name(old), by_name(new), where, same_values=same_values)
        elif same_values and len(old) != len(new):
            raise Broken(f"{where} had {len(old)} entries and has {len(new)}")
        else:
            # Stacks and series differ from run to run, so without the values one entry shows the form.
            require_within(dict(enumerate(old if same_values else old[:1])), dict(enumerate(new)), where,
                           same_values=same_values)
    elif type(old) is not type(new) or (same_values and old != new):
        raise Broken(f"{where} was {old!r} and is {new!r}")


def by_name(entries: list[dict[str, Any]]) -> dict[str, Any]:
    return {" ".join(str(entry[field]) for field in NAMES if field in entry): entry for entry in entries}


def lines_of(*files: Path) -> list[Any]:
    return [json.loads(line) for file in files for line in file.read_text().splitlines()]


def records_read_whole(folder: Path) -> None:
    require_within(json.loads((folder / "report.json").read_text()), json.loads(report(folder)), "report")


def the_report_serves_as_a_baseline(folder: Path) -> None:
    require_within(json.loads((folder / "comparison.json").read_text()), json.loads(comparison(folder)), "comparison")


@contextmanager
def locked_by_a_stranger(path: str, locks: list[tuple[str, int, int]]) -> Iterator[None]:
    """This process cannot hold them itself, since its children would borrow from its share."""
    context = multiprocessing.get_context("fork")
    is_locked = context.Event()

    def hold() -> None:
        with open(path, "r+b") as file:
            for kind, first, last in locks:
                fcntl.lockf(file, fcntl.LOCK_EX if kind == "WRITE" else fcntl.LOCK_SH, last - first + 1, first)
            is_locked.set()
            signal.pause()

    stranger = context.Process(target=hold)
    stranger.start()
    try:
        if not is_locked.wait(30):
            raise Broken(f"{path} cannot be locked")
        yield
    finally:
        stranger.kill()


def claims_in_the_lock_file_are_seen(folder: Path) -> None:
    locks = json.loads((folder / "locks.json").read_text())
    with tempfile.TemporaryDirectory() as budget, locked_by_a_stranger(shutil.copy(folder / LOCK_FILE, budget), locks):
        variables: dict[str, Any] = {"HOSTALLOC_SHARED_DIR": budget, "HOSTALLOC_SHARED_LIMIT": SHARED_LIMIT,
                                     "HOSTALLOC_WAIT": 0}
        shown = call("hostalloc", "doctor", **variables)
        for label in lines_of(folder / LOCK_FILE):
            claim = rf"{re.escape(label['name'])} \(pid {label['pid']}\).* {CLAIMS[label['name']] >> 20}\.0 MiB"
            if not re.search(claim, shown):
                raise Broken(f"doctor does not show {label}\n{shown}")
        # It would fit beside the holder, but for the claim that waits.
        call("client", "latecomer", 1 << 20, status=1, **variables)


def todays_files_suit_its_readers(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as records:
        write_records(Path(records))
        with queue(Path(records)) as (lock_file, locks):
            if not lock_file.exists() or locks != json.loads((folder / "locks.json").read_text()):
                raise Broken(f"the claims are no longer the same locks on {LOCK_FILE}: {locks}")
            require_within(lines_of(folder / LOCK_FILE), lines_of(lock_file), "labels", same_values=False)
        old, new = lines_of(*folder.glob("records/*.jsonl")), lines_of(*Path(records).glob("*.jsonl"))
        require_within(old, new, "records", same_values=False)


CHECKS = [records_read_whole, the_report_serves_as_a_baseline, claims_in_the_lock_file_are_seen,
          todays_files_suit_its_readers]
