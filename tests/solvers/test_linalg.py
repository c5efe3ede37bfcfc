import jax
import numpy as np
import pytest

from gpjax_pde.solvers.linalg import cholesky, inverse


@pytest.mark.parametrize("size", [1, 64, 65, 129, 601])
def test_inverse_matches_numpy(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    matrix = root @ root.T + np.eye(size)
    actual = jax.jit(lambda lower: inverse(cholesky(lower)))(np.tril(matrix))
    np.testing.assert_allclose(actual, np.linalg.inv(matrix), atol=1e-11)
