import numpy as np
import pytest

import gpjax_pde as gp
from gpjax_pde.equations.presets import reaction_diffusion
from gpjax_pde.models.equations import Equations


@pytest.fixture(scope="module")
def model():
    return Equations(
        reaction_diffusion(), np.array([[0.0, 4.0], [1.0, 3.0]]), noise=(("mRNA", "noise[mRNA]"),)
    )


@pytest.fixture(scope="module")
def data():
    """Protein on a grid with a variance per row; mRNA scattered, with an inferred level."""
    random = np.random.default_rng(0)
    grid = np.stack(np.meshgrid(np.linspace(0, 4, 9), np.linspace(1, 3, 7)), -1).reshape(-1, 2)
    scattered = random.uniform([0, 1], [4, 3], (87, 2))
    return {
        "protein": gp.Observations(grid, np.sin(grid.sum(1)), random.uniform(0.05, 0.2, 63)),
        "mRNA": gp.Observations(scattered, random.normal(np.cos(scattered.sum(1)), 0.3)),
    }
