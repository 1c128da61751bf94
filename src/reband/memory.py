"""Refusing a job that cannot fit into memory, before it allocates any."""

import sys
from contextlib import suppress
from pathlib import Path

from reband.errors import RebandError

WORKING_BYTES = 400_000_000  # that models and tiles need besides the pixels
MIN_CHECKED_BYTES = 50_000_000  # a smaller job is not worth the time of the query
CGROUP_LIMIT_FILES = {"": "/sys/fs/cgroup/memory.max", "memory": "/sys/fs/cgroup/memory/memory.limit_in_bytes"}


def check_memory(byte_count: int, description: str) -> None:
    if byte_count >= MIN_CHECKED_BYTES and byte_count + WORKING_BYTES > (available := get_available_bytes()):
        raise RebandError(
            f"{description} would need {format_bytes(byte_count + WORKING_BYTES)} of memory, "
            f"and {format_bytes(max(0, available))} is available"
        )


def get_available_bytes() -> int:
    """The least that the machine, the process's control groups and `ulimit -v` leave."""
    import psutil

    process = psutil.Process()
    usage, amounts = process.memory_info(), [psutil.virtual_memory().available]
    if sys.platform == "linux":
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            amounts.append(limit - usage.vms)
        amounts += [limit - usage.rss for limit in _read_cgroup_limits()]
    return int(min(amounts))


def format_bytes(byte_count: float) -> str:
    unit, size = next((pair for pair in (("GB", 1e9), ("MB", 1e6)) if byte_count >= pair[1]), ("kB", 1e3))
    return f"{byte_count / size:,.1f} {unit}"


def _read_cgroup_limits() -> list[int]:
    """Containers and SLURM set them, and the kernel kills a process that exceeds one."""
    limits = []
    with suppress(OSError):
        for _, controller, group in (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()):
            if controller in CGROUP_LIMIT_FILES:
                root_file, relative = Path(CGROUP_LIMIT_FILES[controller]), Path(group.lstrip("/"))
                for ancestor in (relative, *relative.parents):
                    with suppress(OSError, ValueError):  # "max" means no limit
                        limits.append(int((root_file.parent / ancestor / root_file.name).read_text()))
    return limits
