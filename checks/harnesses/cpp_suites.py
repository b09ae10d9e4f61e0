"""Compares a real C++ suite's own results with those under `hostalloc run`.

Each suite is linked with one more case, which is a hog only if PLANT_HOG is set.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

PROJECT = Path(__file__).resolve().parents[2]
BUILD = PROJECT / "target" / "harnesses"
HOG_BODY = """{
    for (int block = 0; block < 100 && getenv("PLANT_HOG"); ++block) {
        static_cast<volatile char*>(memset(malloc(4 << 20), 1, 4 << 20))[0];
        usleep(5000);
    }
}"""
HOG_HEADERS = "#include <unistd.h>\n#include <cstdlib>\n#include <cstring>\n"

# How often each case has each outcome.
Results = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Suite:
    name: str
    program: Path
    # They make it write `out.xml`.
    arguments: list[str]
    read: Callable[[ElementTree.Element], Results]
    hog: str


def call(*words: object, cwd: Path | None = None) -> str:
    return subprocess.run([str(word) for word in words], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(name: str, sources: list[Path], hog: str, flags: list[str]) -> Path:
    """Links the planted case among the others, so that some run before it and some after."""
    program = BUILD / name
    if not program.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        planted = BUILD / f"{name}-hog.cpp"
        planted.write_text(HOG_HEADERS + hog + HOG_BODY)
        middle = (len(sources) + 1) // 2
        print(f"building {name}", flush=True)
        call("g++", "-std=c++17", "-w", *sources[:middle], planted, *sources[middle:], "-o", program, *flags)
    return program


def run(suite: Suite, launcher: list[str], *, has_hog: bool = False) -> tuple[int, Results]:
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"HOSTALLOC_SHARED_DIR": folder} | ({"PLANT_HOG": "1"} if has_hog else {})
        line = [*launcher, str(suite.program), *suite.arguments]
        ran = subprocess.run(line, cwd=folder, env=variables, capture_output=True, timeout=600, check=False)
        file = Path(folder, "out.xml")
        is_whole = file.exists() and file.read_bytes().rstrip().endswith((b"</testsuites>", b"</Catch>", b"Run>"))
        return ran.returncode, suite.read(ElementTree.parse(file).getroot()) if is_whole else Counter()


def faults(suite: Suite, hostalloc: list[str]) -> list[str]:
    status, own = run(suite, [])
    if own[suite.hog, "passed"] != 1:
        return ["by itself, it does not pass the planted case once"]
    with_hog = own - Counter([(suite.hog, "passed")]) + Counter([(suite.hog, "failed")])
    found = []
    for what, has_hog, expected in [("left alone", False, (status, own)), ("with a hog", True, (1, with_hog))]:
        got = run(suite, [*hostalloc, "--"], has_hog=has_hog)
        if got != expected:
            lost, gained = list(expected[1] - got[1])[:5], list(got[1] - expected[1])[:5]
            found.append(f"{what}: status {got[0]} for {expected[0]}, lost {lost}, gained {gained}")
    if not found:
        totals = Counter(outcome for _, outcome in own.elements())
        print(f"ok    {suite.name}: {dict(totals)}, and a hog costs only itself", flush=True)
    return found


def check(suites: Iterable[Suite]) -> None:
    command = os.environ.get("HOSTALLOC")
    if not command:
        call("cargo", "build", "--quiet", "--workspace", "--bins", cwd=PROJECT)
    hostalloc = [command or str(PROJECT / "target/debug/hostalloc"), "run", "--limit", "200M"]
    has_failed = False
    for index, suite in enumerate(suites):
        found = faults(suite, hostalloc)
        # Watched whole, the program loses every case to the hog, and the comparison must see that.
        if index == 0 and not faults(suite, [*hostalloc, "--per-binary"]):
            found.append("the comparison missed a planted fault")
        for fault in found:
            print(f"FAIL  {suite.name}: {fault}", flush=True)
            has_failed = True
    sys.exit(has_failed)
