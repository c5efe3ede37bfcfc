import os
import tempfile
from pathlib import Path

import pytest

# One compilation cache for the suite's workers and the commands they start, and none of the user's.
if "PYTEST_XDIST_WORKER" not in os.environ:
    CACHE = tempfile.TemporaryDirectory()
    os.environ["JAX_COMPILATION_CACHE_DIR"] = CACHE.name
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import jax

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

ROOT = Path(__file__).parents[1]


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        CACHE.cleanup()


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def real_data():
    """Return the path of a published file, or skip the test if it is absent."""

    def find(name):
        path = Path(os.environ.get("GPJAX_PDE_DATA", ROOT.parent / "shared" / "data")) / name
        if not path.exists():
            pytest.skip(f"{name} is not bundled. Set GPJAX_PDE_DATA to its folder.")
        return path

    return find


@pytest.fixture(scope="session")
def knirps_table(real_data):
    return real_data("knirps.csv")


@pytest.fixture
def write_config(tmp_path):
    """Write a table and a config that points at it, and return the config's path."""

    def write(table, settings="", model='kind = "reaction_diffusion"'):
        table.to_csv(tmp_path / "table.csv", index=False)
        path = tmp_path / "config.toml"
        path.write_text(f'[model]\n{model}\n[data]\npath = "table.csv"\n{settings}')
        return path

    return write


@pytest.fixture
def write_genes(write_config):
    """As `write_config`, for the transcription model. `model` adds to that section."""
    return lambda table, settings="", model="start = 0.0": write_config(
        table, settings, f'kind = "transcription"\n{model}'
    )
