"""The memory limit that Linux control groups (v1 and v2) put on a container or a Slurm job."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def get_memory_limits(*, free: bool = False, root: Path = Path("/")) -> list[int]:
    """Return the limit, in bytes, of this process's cgroup and of each ancestor that has one.

    Args:
        free: Whether to subtract each cgroup's usage. The page cache is reclaimable, so it does
            not count as usage.
        root: The root of the file system that holds `proc` and the cgroup mounts.
    """
    limits = []
    # Other operating systems have no /proc.
    with contextlib.suppress(OSError, ValueError):
        for directory in _find_cgroup_directories(root):
            # A cgroup without a limit has no such file, or has "max" in it.
            with contextlib.suppress(OSError, ValueError):
                limits.append(_read_limit(directory, free))
    return limits


def _find_cgroup_directories(root: Path) -> Iterator[Path]:
    """Yield the directories of this process's memory cgroup and of its mounted ancestors."""
    cgroup_paths = {}
    for line in _read_lines(root / "proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif "memory" in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)
    for line in _read_lines(root / "proc/self/mountinfo"):
        fields = line.split(" ")
        file_system, _, options = fields[-3:]
        if file_system not in cgroup_paths:
            continue
        if file_system == "cgroup" and "memory" not in options.split(","):
            continue
        # A container mounts only its own subtree, which starts at mount_root.
        mount_root, mount_point = map(_decode_octal_escapes, fields[3:5])
        cgroup_path = cgroup_paths[file_system]
        for ancestor in (cgroup_path, *cgroup_path.parents):
            if ancestor.is_relative_to(mount_root):
                yield root / mount_point.lstrip("/") / ancestor.relative_to(mount_root)


def _read_limit(directory: Path, free: bool) -> int:
    statistics = {}
    with contextlib.suppress(FileNotFoundError):
        lines = _read_lines(directory / "memory.stat")
        statistics = {key: int(value) for key, value in map(str.split, lines)}
    if (directory / "memory.max").exists():
        limit_file, usage_file, prefix = "memory.max", "memory.current", ""
    else:
        limit_file, usage_file, prefix = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
    limit = int((directory / limit_file).read_bytes())
    # Version 1 also reports the limits of ancestors that are outside the mount.
    limit = min(limit, statistics.get("hierarchical_memory_limit", limit))
    if not free:
        return limit
    page_cache = sum(statistics.get(prefix + key, 0) for key in ("active_file", "inactive_file"))
    usage = int((directory / usage_file).read_bytes()) - page_cache
    return max(0, limit - usage)


def _read_lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]


def _decode_octal_escapes(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
