"""For each size on stdin, pins that many bytes from cold and prints seconds and resident bytes."""

import os
import sys
import time
from pathlib import Path

import torch


def resident_bytes() -> int:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def pin(size: int) -> tuple[float, int]:
    before = resident_bytes()
    start = time.perf_counter()
    tensor = torch.empty(size, dtype=torch.uint8, pin_memory=True)
    seconds = time.perf_counter() - start
    held = resident_bytes() - before
    del tensor
    torch._C._host_emptyCache()
    return seconds, max(held, 0)


def main() -> None:
    torch.zeros(1, device="cuda")
    pin(1 << 20)
    print(torch.__version__, flush=True)
    for line in sys.stdin:
        print(*pin(int(line)), flush=True)


main()
