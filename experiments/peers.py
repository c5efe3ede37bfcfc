"""The peers of the benchmark, written as a careful user of each tool would write them.

None uses gpjax_pde. Each in `PEERS` maps a table to a JAX log likelihood of the reaction-diffusion
parameters, which NumPyro's default NUTS can sample.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import gpjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import scipy.linalg.lapack
import tinygp

Parameters = Mapping[str, jax.Array]
LogLikelihood = Callable[[Parameters], jax.Array]


class Table(NamedTuple):
    """Rows of (x, t), with the protein's first."""

    points: np.ndarray
    values: np.ndarray
    variances: np.ndarray
    protein_rows: int


def hand_derived(table: Table) -> LogLikelihood:
    """Niu et al.'s eqs. 5, 8 (corrected) and 11, with JAX's own gradient of the Cholesky."""
    y, f = np.split(table.points, [table.protein_rows])

    def log_likelihood(p: Parameters) -> jax.Array:
        D, alpha, beta = p["D"], p["alpha"], p["beta"]
        a, b = p["lengthscale_x"] ** -2, p["lengthscale_t"] ** -2

        def rbf(P: np.ndarray, Q: np.ndarray) -> tuple[jax.Array, jax.Array, jax.Array]:
            x, t = (jnp.subtract(P[:, None, axis], Q[None, :, axis]) for axis in (0, 1))
            return x, t, p["amplitude"] ** 2 * jnp.exp(-0.5 * (a * x**2 + b * t**2))

        _, _, k_yy = rbf(y, y)
        x, t, k = rbf(y, f)
        k_yf = (-D * (a**2 * x**2 - a) + alpha * b * t + beta) * k
        x, t, k = rbf(f, f)
        k_ff = k * (
            alpha**2 * (b - b**2 * t**2)
            - 2 * D * beta * (a**2 * x**2 - a)
            + D**2 * (3 * a**2 - 6 * a**3 * x**2 + a**4 * x**4)
            + beta**2
        )
        K = jnp.block([[k_yy, k_yf], [k_yf.T, k_ff]]) + jnp.diag(table.variances)
        factor = jnp.linalg.cholesky(K)
        white = jax.scipy.linalg.solve_triangular(factor, table.values, lower=True)
        constant = 0.5 * len(white) * jnp.log(2 * jnp.pi)
        return -0.5 * white @ white - jnp.log(jnp.diag(factor)).sum() - constant

    return log_likelihood


class RecipeKernel(tinygp.kernels.Kernel):
    """tinygp's recipe for derivative observations: every block for every pair, then `where`."""

    p: Parameters

    def evaluate(self, X1: tuple, X2: tuple) -> jax.Array:
        (first, first_is_f), (second, second_is_f) = X1, X2
        p = self.p
        scale = 1 / jnp.array([p["lengthscale_x"], p["lengthscale_t"]])
        base = p["amplitude"] ** 2 * tinygp.transforms.Linear(scale, tinygp.kernels.ExpSquared())

        def operator(k: Callable, side: int) -> Callable:
            gradient = jax.grad(k, side)
            curvature = jax.grad(lambda u, v: gradient(u, v)[0], side)
            return lambda u, v: (
                -p["D"] * curvature(u, v)[0] + p["alpha"] * gradient(u, v)[1] + p["beta"] * k(u, v)
            )

        k_yy = base.evaluate
        k_yf, k_fy = operator(k_yy, 1), operator(k_yy, 0)
        k_ff = operator(k_yf, 0)
        return jnp.where(
            first_is_f,
            jnp.where(second_is_f, k_ff(first, second), k_fy(first, second)),
            jnp.where(second_is_f, k_yf(first, second), k_yy(first, second)),
        )


def tinygp_recipe(table: Table) -> LogLikelihood:
    """The model as tinygp's tutorial on derivative observations would have it."""
    inputs = (table.points, np.arange(len(table.points)) >= table.protein_rows)

    def log_likelihood(p: Parameters) -> jax.Array:
        process = tinygp.GaussianProcess(RecipeKernel(p), inputs, diag=table.variances)
        return process.log_probability(table.values)

    return log_likelihood


class _GPJaxKernel(gpjax.kernels.AbstractKernel):
    """The same recipe, for rows of (x, t, output)."""

    recipe: RecipeKernel

    def __init__(self, p: Parameters):
        self.recipe = RecipeKernel(p)
        super().__init__(n_dims=3)

    def __call__(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return self.recipe.evaluate((x[:2], x[2] > 0), (y[:2], y[2] > 0))


def gpjax_recipe(table: Table) -> LogLikelihood:
    """The model as a kernel of GPJax's, whose Gaussian likelihood has one noise level."""
    is_mrna = np.arange(len(table.points)) >= table.protein_rows
    data = gpjax.Dataset(
        jnp.column_stack([table.points, is_mrna]), jnp.array(table.values)[:, None]
    )
    (variance,) = np.unique(table.variances)
    noise = gpjax.likelihoods.Gaussian(obs_stddev=variance**0.5)

    def log_likelihood(p: Parameters) -> jax.Array:
        mean = gpjax.mean_functions.Zero()
        prior = gpjax.gps.Prior(mean_function=mean, kernel=_GPJaxKernel(p), jitter=0.0)
        return gpjax.objectives.conjugate_mll(prior * noise, data)

    return log_likelihood


def gpy(table: Table, p: Mapping[str, float]) -> Callable[[], float]:
    """Return a call that gives the log likelihood by GPy's `ODE_st`, and computes its gradient."""
    import GPy

    is_mrna = np.arange(len(table.points)) >= table.protein_rows
    X = np.column_stack([table.points[:, ::-1], is_mrna])
    squares = [p[name] ** 2 for name in ("lengthscale_x", "lengthscale_t")]
    kernel = GPy.kern.ODE_st(3, p["D"], p["alpha"], p["beta"], p["amplitude"] ** 2, 1.0, *squares)
    method = GPy.inference.latent_function_inference.ExactGaussianInference()
    # GPy adds 1e-8 to the variances.
    arguments = kernel, X, GPy.likelihoods.Gaussian(), table.values[:, None]

    def call() -> float:
        _, value, slopes = method.inference(*arguments, variance=table.variances - 1e-8)
        kernel.update_gradients_full(slopes["dL_dK"], X)
        return value

    return call


def lapack_floor(rows: int) -> Callable[[], np.ndarray]:
    """Return a call of `potrf` and `potri` alone, on a matrix that is already there."""
    matrix = np.asfortranarray(np.ones((rows, rows)) + np.eye(rows))

    def call() -> np.ndarray:
        factor, _ = scipy.linalg.lapack.dpotrf(matrix, lower=True, clean=False)
        return scipy.linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]

    return call


def sample(
    log_likelihood: LogLikelihood,
    priors: Mapping[str, tuple[float, float]],
    warmup: int,
    draws: int,
    dense_mass: bool = False,
) -> tuple[dict[str, np.ndarray], int]:
    """Run one chain of NumPyro's default NUTS under lognormal (median, sigma) priors.

    Returns:
        The draws, and the number of gradients that they took, warm-up included.
    """

    def model() -> None:
        p = {
            name: numpyro.sample(name, numpyro.distributions.LogNormal(np.log(median), sigma))
            for name, (median, sigma) in priors.items()
        }
        numpyro.factor("data", log_likelihood(p))

    # NumPyro's own start, near 1 in every parameter, leaves it in a poor mode on Knirps.
    start = numpyro.infer.init_to_value(values={name: pair[0] for name, pair in priors.items()})
    nuts = numpyro.infer.NUTS(model, init_strategy=start, dense_mass=dense_mass)
    mcmc = numpyro.infer.MCMC(nuts, num_warmup=warmup, num_samples=draws, progress_bar=False)
    mcmc.warmup(jax.random.key(0), collect_warmup=True, extra_fields=("num_steps",))
    gradients = int(mcmc.get_extra_fields()["num_steps"].sum())
    mcmc.run(mcmc.post_warmup_state.rng_key, extra_fields=("num_steps",))
    gradients += int(mcmc.get_extra_fields()["num_steps"].sum())
    return jax.device_get(mcmc.get_samples(group_by_chain=True)), gradients


PEERS = {"hand_derived": hand_derived, "tinygp": tinygp_recipe, "gpjax": gpjax_recipe}
