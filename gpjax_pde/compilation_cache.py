"""The command line's persistent compilation cache: its directory, its size and its repair."""

import contextlib
import functools
import os
import re
import stat
import sys
import warnings
from pathlib import Path
from typing import Any

import platformdirs

from gpjax_pde.errors import InputError

_DEFAULT_MAX_BYTES = 64 * 2**20
_MAX_SIZE_VARIABLE = "JAX_COMPILATION_CACHE_MAX_SIZE"
_CACHE_FILE_NAME = re.compile(r".*-[0-9a-f]{64}-(cache|atime)|\.lockfile")


def validate_cache_size() -> None:
    """Reject a size limit that is not an integer, on which `import jax` would raise."""
    max_size = os.environ.get(_MAX_SIZE_VARIABLE, "-1")
    try:
        int(max_size)
    except ValueError:
        raise InputError(
            f"{_MAX_SIZE_VARIABLE} is {max_size!r}. Give a number of bytes, such as "
            f"{_DEFAULT_MAX_BYTES}, or -1 for no limit."
        ) from None


def configure_cache() -> None:
    """Enable JAX's persistent cache, with defaults for the settings that the user has not made."""
    import jax

    settings = jax.config.values
    if not settings["jax_enable_compilation_cache"]:
        return
    if not settings["jax_compilation_cache_dir"]:
        directory = platformdirs.user_cache_path("gpjax-pde")
        if not create_private_directory(directory):
            return
        jax.config.update("jax_compilation_cache_dir", str(directory))
        if _MAX_SIZE_VARIABLE not in os.environ:
            jax.config.update("jax_compilation_cache_max_size", _DEFAULT_MAX_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _install_entry_repair()
    # What cannot be read or stored is compiled, with the same result.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    warnings.filterwarnings("ignore", "Cache value for key .* exceeds the maximum cache size")


def create_private_directory(directory: Path) -> bool:
    """Create `directory` with mode 0700, and return whether only this user can access it.

    Cache entries are machine code. If other users had access to an existing directory, they may
    have written or modified its entries, so those are deleted.
    """
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if sys.platform == "win32":
            return True
        status = directory.stat()
        if status.st_uid != os.geteuid():
            return False
        if stat.S_IMODE(status.st_mode) != 0o700:
            directory.chmod(0o700)
        if status.st_mode & 0o077:
            for path in directory.iterdir():
                if _CACHE_FILE_NAME.fullmatch(path.name) and not path.is_dir(follow_symlinks=False):
                    path.unlink(missing_ok=True)
        # Some file systems ignore chmod.
        return not directory.stat().st_mode & 0o077
    except OSError:
        return False


@functools.cache
def _install_entry_repair() -> None:
    """Delete each entry that fails to load, so that JAX stores the recompiled program.

    JAX never overwrites an entry, and its warning omits the key, so this wraps a private function.
    """
    import jax
    from jax._src import compilation_cache

    load_entry = compilation_cache.get_executable_and_time

    def load_or_delete_entry(cache_key: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return load_entry(cache_key, *args, **kwargs)
        except Exception:
            with contextlib.suppress(OSError):
                Path(jax.config.values["jax_compilation_cache_dir"], f"{cache_key}-cache").unlink()
            raise

    compilation_cache.get_executable_and_time = load_or_delete_entry  # type: ignore[assignment]
