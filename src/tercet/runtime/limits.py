"""What a container allows, which may be far less than its machine has."""

import math
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def _numbers(*names: str) -> list[int]:
    """In those of these files that exist. No limit is written as "max" or as -1."""
    words = [word for name in names if (_CGROUP / name).exists() for word in (_CGROUP / name).read_text().split()]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def most_cores() -> float:
    found = _numbers("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return math.ceil(found[0] / found[1]) if found else math.inf


def most_memory() -> float:
    return min(_numbers("memory.max", "memory/memory.limit_in_bytes"), default=math.inf)
