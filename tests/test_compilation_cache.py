"""The permissions, the size limit and the repair of the compilation cache."""

import os
import stat
import subprocess
import sys
from compression import zstd

import pytest

from gpjax_pde import InputError
from gpjax_pde.compilation_cache import create_private_directory
from gpjax_pde.launch import starting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has XDG_CACHE_HOME.")

ENTRY_NAME = f"jit_f-{'0' * 64}-cache"
PROGRAM = """
from gpjax_pde.launch import starting
with starting("cpu"):
    import jax
assert jax.jit(lambda x: 2 * x)(3.0) == 6
print(jax.config.values["jax_compilation_cache_max_size"])
"""


def run_program(cache_home, **variables):
    """Compile one function with the default cache directory, and return the size limit."""
    environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
    process = subprocess.run(
        [sys.executable, "-W", "error", "-c", PROGRAM],
        env=environment | {"XDG_CACHE_HOME": str(cache_home)} | variables,
        capture_output=True,
        umask=0o002,
    )
    assert (process.returncode, process.stderr) == (0, b"")
    return int(process.stdout)


def test_default_cache_is_private_and_repairs_a_truncated_entry(tmp_path):
    assert run_program(tmp_path) == 64 * 2**20
    directory = tmp_path / "gpjax-pde"
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    (entry,) = directory.glob("*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    run_program(tmp_path)
    assert len(zstd.decompress(entry.read_bytes())) > 100


def test_size_limit_from_the_environment_is_honoured(tmp_path):
    assert run_program(tmp_path, JAX_COMPILATION_CACHE_MAX_SIZE="10") == 10
    assert not list(tmp_path.rglob("*-cache"))


def test_non_integer_size_limit_is_rejected(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "64MB")
    with pytest.raises(InputError, match="number of bytes"), starting():
        pass


@pytest.mark.parametrize(("mode", "is_kept"), [(0o775, False), (0o755, False), (0o700, True)])
def test_entries_that_others_could_modify_are_deleted(tmp_path, mode, is_kept):
    for name in (ENTRY_NAME, "unrelated-cache"):
        (tmp_path / name).touch()
    tmp_path.chmod(mode)
    assert create_private_directory(tmp_path)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
    assert (tmp_path / ENTRY_NAME).exists() == is_kept
    assert (tmp_path / "unrelated-cache").exists()


def test_unusable_directories_are_rejected(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert not create_private_directory(tmp_path / "file")
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert not create_private_directory(tmp_path)
