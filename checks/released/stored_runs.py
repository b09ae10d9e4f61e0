"""Writes what a release's runner stores, and checks that today's reads it whole and writes its like."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from shell import call
from stored import TESTS_FAILED, lines_of, records_read_whole, report, require_within

# Each runs by itself, so that it has every figure of a test with a process of its own.
RUNS = [("--lib small", 0), ("--lib medium", 0), ("--lib large::", 0), ("--lib never_fits", 0),
        ("--lib hog -- --ignored", TESTS_FAILED), ("--test together", 0), ("--test counted plain", 0),
        ("--test counted refused", TESTS_FAILED)]
GROWN = [("--lib medium", 0), ("--test counted plain", 0)]
COLLISION = [("--lib crowd --budget 100M -- --ignored --test-threads 2", 0)]
# A test this brief may end before anything has looked at it twice.
BRIEF_MS = 100


def run(release: Path, runs: list[tuple[str, int]], records: Path, **variables: object) -> bytes:
    """Gives the peaks that the runner has kept."""
    with tempfile.TemporaryDirectory() as folder:
        package = shutil.copytree(release / "package", Path(folder, "package"))
        flags = ["--extern", f"hostalloc={os.environ['RUST_LIBRARY']}", "-L", f"{os.environ['LIBRARIES']}/deps"]
        variables |= {"CARGO_ENCODED_RUSTFLAGS": "\x1f".join(flags), "HOSTALLOC_REPORT": records,
                      "HOSTALLOC_SHARED_DIR": f"{folder}/budget"}
        for words, status in runs:
            call("env", *(f"{name}={value}" for name, value in variables.items()), "hostalloc", "test",
                 *words.split(), cwd=package, status=status)
        peaks = package / "target/hostalloc/peaks"
        return peaks.read_bytes() if peaks.is_file() else b""


def write(folder: Path) -> None:
    folder.mkdir()
    (folder / "peaks").write_bytes(run(folder.parent, RUNS, folder / "records"))
    run(folder.parent, COLLISION, folder / "records/collision")
    run(folder.parent, GROWN, folder / "grown", GROWTH=20)
    (folder / "report.json").write_text(report(folder))
    (folder / "comparison.json").write_text(comparison(folder))


def comparison(folder: Path) -> str:
    return call("hostalloc", "report", folder / "grown", "--format", "json", "--baseline", folder / "report.json",
                "--gate", "allocations,skips,resident", status=1)


def the_report_serves_as_a_baseline(folder: Path) -> None:
    old = json.loads((folder / "comparison.json").read_text())
    for entry in old["not_compared"]:
        del entry["reason"]  # Its wording is no promise.
    for entry in old["grown"]:
        if "figure" in entry:
            del entry["causes"]  # With no line to name, it held only advice, and could be left out.
    require_within(old, json.loads(comparison(folder)), "comparison")


def todays_records_suit_its_readers(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as records:
        run(folder.parent, RUNS, Path(records))
        old, new = lines_of(*folder.glob("records/*.jsonl")), lines_of(*Path(records).glob("*.jsonl"))
        for record in old:
            if record.get("duration_ms", 0) < BRIEF_MS:
                record.pop("held_over_time", None)
                record.pop("heap_over_time", None)
        require_within(old, new, "records", same_values=False)


CHECKS = [records_read_whole, the_report_serves_as_a_baseline, todays_records_suit_its_readers]
