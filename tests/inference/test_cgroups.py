"""Memory limits, read from fake cgroup trees."""

import functools

import pytest

from gpjax_pde.inference import devices
from gpjax_pde.inference.cgroups import get_memory_limits

V2_MOUNT = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1_UNLIMITED = 9223372036854771712
V2_SLURM_JOB = {
    "proc/self/cgroup": "0::/slurm/job_7/step_0\n",
    "proc/self/mountinfo": V2_MOUNT,
    "sys/fs/cgroup/slurm/memory.max": "9000\n",
    "sys/fs/cgroup/slurm/memory.current": "8800\n",
    "sys/fs/cgroup/slurm/memory.stat": "anon 8500\nactive_file 100\ninactive_file 200\n",
    "sys/fs/cgroup/slurm/job_7/memory.max": "4000\n",
    "sys/fs/cgroup/slurm/job_7/memory.current": "1000\n",
    "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max\n",
    "sys/fs/cgroup/slurm/job_8/memory.max": "10\n",
}
V2_CONTAINER_OVER_LIMIT = {
    "proc/self/cgroup": "0::/\n",
    "proc/self/mountinfo": V2_MOUNT,
    "sys/fs/cgroup/memory.max": "2000\n",
    "sys/fs/cgroup/memory.current": "2100\n",
}
V1_CONTAINER_WITH_HIDDEN_PARENT = {
    "proc/self/cgroup": "5:cpu:/other\n4:blkio,memory:/docker/a b\n0::/\n",
    "proc/self/mountinfo": (
        "36 27 0:32 / /cgroup/cpu rw - cgroup cgroup rw,cpu\n"
        "37 27 0:33 /docker/a\\040b /cgroup/memory rw - cgroup cgroup rw,blkio,memory\n"
        "38 27 0:34 / /cgroup/unified rw - cgroup2 cgroup2 rw\n"
    ),
    "cgroup/memory/memory.limit_in_bytes": f"{V1_UNLIMITED}\n",
    "cgroup/memory/memory.usage_in_bytes": "1000\n",
    "cgroup/memory/memory.stat": "hierarchical_memory_limit 3000\ntotal_inactive_file 400\n",
}


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "expected_total", "expected_free"),
    [
        (V2_SLURM_JOB, 4000, 500),
        (V2_CONTAINER_OVER_LIMIT, 2000, 0),
        (V1_CONTAINER_WITH_HIDDEN_PARENT, 3000, 2400),
    ],
)
def test_cpu_memory_is_the_tightest_cgroup_limit(
    tmp_path, monkeypatch, files, expected_total, expected_free
):
    write_tree(tmp_path, files)
    get_limits = functools.partial(get_memory_limits, root=tmp_path)
    monkeypatch.setattr(devices, "get_memory_limits", get_limits)
    with devices.using(devices.devices_named("cpu")):
        assert devices.memory() == expected_total
        assert devices.memory(free=True) == expected_free


@pytest.mark.parametrize(
    "files",
    [
        {},
        V2_CONTAINER_OVER_LIMIT | {"sys/fs/cgroup/memory.max": "max\n"},
        V2_CONTAINER_OVER_LIMIT | {"proc/self/cgroup": "malformed\n"},
        V2_CONTAINER_OVER_LIMIT | {"proc/self/mountinfo": ""},
    ],
)
def test_missing_or_malformed_cgroups_give_no_limit(tmp_path, files):
    write_tree(tmp_path, files)
    assert get_memory_limits(root=tmp_path) == []
