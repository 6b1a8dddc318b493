"""What /proc says of a server's processes."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    cpu_s: float
    resident_bytes: int


def living_process(pid):
    """None once the process has ended, even if nothing has reaped it."""
    try:
        # The fields of proc(5) from the third on; the name before them may hold spaces.
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    if fields[0] in "ZX":
        return None
    return Process(
        pid=pid,
        parent=int(fields[1]),
        cpu_s=(int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"),
        resident_bytes=int(fields[21]) * os.sysconf("SC_PAGE_SIZE"),
    )


def children(pid):
    everyone = (living_process(int(entry.name)) for entry in Path("/proc").glob("[0-9]*"))
    return [process for process in everyone if process and process.parent == pid]
