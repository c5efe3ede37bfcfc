import equinox as eqx
import gpjax
import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
import tinygp
from gpjax.parameters import Real

import gpjax_pde as gp
from gpjax_pde.interop.gpjax import as_gpjax
from gpjax_pde.interop.tinygp import as_tinygp

dx, dt = gp.Derivative(axis=0), gp.Derivative(axis=1)
TABLE = oracles.waves(40)
POINTS, VALUES = TABLE[["x", "t"]].to_numpy(), TABLE.value.to_numpy()
INDEX = (TABLE.output == "mRNA").to_numpy().astype(int)
STACKED = np.column_stack([POINTS, INDEX])


def process(p):
    L = -p["D"] * dx**2 + p["alpha"] * dt + p["beta"]
    kernel = gp.RBF([p["lengthscale_x"], p["lengthscale_t"]], p["amplitude"])
    return gp.MultiOutputGP(kernel, {"protein": 1, "mRNA": L})


def single(p):
    L = process(p).operators("mRNA")["u"]
    return gp.apply_operators(process(p).kernel, left=L, right=L)


def rows(several):
    if not several:
        return {"mRNA": gp.Observations(POINTS, VALUES, 0.01)}
    return {
        k: gp.Observations(POINTS[at == INDEX], VALUES[at == INDEX], 0.01)
        for at, k in enumerate(["protein", "mRNA"])
    }


def in_tinygp(kernel, X):
    return tinygp.GaussianProcess(kernel, X, diag=0.01).log_probability(VALUES)


def gpjax_posterior(kernel):
    prior = gpjax.gps.Prior(mean_function=gpjax.mean_functions.Zero(), kernel=kernel, jitter=0.0)
    return prior * gpjax.likelihoods.Gaussian(obs_stddev=0.1)


def in_gpjax(kernel, X):
    data = gpjax.Dataset(jnp.asarray(X), jnp.asarray(VALUES[:, None]))
    return gpjax.objectives.conjugate_mll(gpjax_posterior(kernel), data)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(("adapt", "host"), [(as_tinygp, in_tinygp), (as_gpjax, in_gpjax)])
def test_the_hosts_likelihood_and_gradient_are_ours(adapt, host, several):
    build, X = (process, STACKED) if several else (single, POINTS)
    value, gradient = jax.jit(jax.value_and_grad(lambda p: host(adapt(build(p)), X)))(
        oracles.VALUES
    )
    solver = gp.DenseSolver(rows(several))
    ours = jax.jit(jax.value_and_grad(lambda p: solver.log_likelihood(process(p))))(oracles.VALUES)
    assert value == pytest.approx(float(ours[0]), abs=1e-8)
    assert value == pytest.approx(oracles.log_likelihood(oracles.VALUES, rows(several)), abs=1e-8)
    np.testing.assert_allclose(jax.tree.leaves(gradient), jax.tree.leaves(ours[1]), rtol=1e-7)


def test_tinygp_takes_an_index_beside_the_points_and_refuses_a_wrong_one():
    kernel = as_tinygp(process(oracles.VALUES))
    assert in_tinygp(kernel, (POINTS, INDEX)) == in_tinygp(kernel, STACKED)
    assert np.isnan(kernel((POINTS[:2], np.array([1, 2])))).tolist() == [False, True]


def test_training_keeps_both_sides_of_a_kernel_one_operator():
    operator = dt - 0.5 * gp.Response(2.0, axis=1)
    kernel = gp.apply_operators(gp.RBF(1.0, 1.5), left=operator, right=operator)
    for adapted in (as_tinygp(kernel), as_gpjax(kernel)):
        # The lengthscale, the amplitude, the coefficient and the decay; no sign, and no start.
        assert len(jax.tree.leaves(eqx.filter(adapted, eqx.is_array))) == 4


def test_gpjax_trains_the_coefficients_to_our_estimate():
    start = {**oracles.VALUES, "beta": Real(0.4)}
    data = gpjax.Dataset(jnp.asarray(STACKED), jnp.asarray(VALUES[:, None]))

    def loss(kernel, data):
        return -gpjax.objectives.conjugate_mll(gpjax_posterior(kernel), data)

    arrays = {k: (v.points, v.values, v.variances) for k, v in rows(True).items()}
    ours = gp.from_arrays({"kind": "reaction_diffusion"}, arrays, inference={"method": "mle"}).run()
    kernel, _ = gpjax.fit_scipy(
        model=as_gpjax(process, start), objective=loss, train_data=data, verbose=False
    )
    assert -loss(kernel, data) == pytest.approx(ours.summary["log_likelihood"], abs=1e-3)
    # D's estimate is zero here, which each optimiser nears at its own pace.
    for name in ("alpha", "beta"):
        assert kernel.values[name] == pytest.approx(ours.draws[name].item(), rel=5e-3)


tiny, theirs = tinygp.kernels, gpjax.kernels


class Own(tiny.Kernel):
    inner: tiny.Kernel | None = None

    def evaluate(self, X1, X2):
        return self.inner.evaluate(X1, X2) if self.inner else jnp.cos(2 * (X1 - X2).sum())


@pytest.mark.parametrize(
    ("base", "dimension", "variance"),
    [
        (2.0 * tiny.ExpSquared(0.5), 2, 2 * 3 * 16),
        (tinygp.transforms.Linear(jnp.array([2.0, 1.0]), tiny.ExpSquared()), 2, 3 * 16),
        (tiny.Matern52(2.0), 1, 25 / 16),
        (tiny.Matern52(2.0, tiny.L2Distance()).evaluate, 1, 25 / 16),
        (tinygp.transforms.Subspace(0, tiny.Matern52()) + tiny.Constant(3.0), 2, 25),
        (tiny.Cosine(2 * np.pi) + tiny.RationalQuadratic(alpha=2.0), 1, 1 + 4.5),
        (theirs.RBF(lengthscale=jnp.array([0.5, 1.0]), variance=2.0), 2, 2 * 3 * 16),
        (theirs.Matern52(lengthscale=2.0, variance=3.0), 1, 3 * 25 / 16),
        (theirs.Matern52(active_dims=[0]) * theirs.Matern32(active_dims=[1]), 2, 25),
        (Own().evaluate, 1, 16),
        (theirs.Periodic(period=np.pi), 1, 7),
    ],
)
def test_the_hosts_kernels_have_right_derivatives_at_zero(base, dimension, variance):
    p, q = np.full(dimension, 0.3), np.linspace(1, 2, dimension)
    assert gp.apply_operators(base, left=dx**2, right=dx**2)(p, p) == pytest.approx(variance)
    own = getattr(base, "evaluate", base)
    assert gp.apply_operators(base)(p, q) == pytest.approx(float(own(jnp.array(p), jnp.array(q))))


@pytest.mark.parametrize(
    ("base", "dimension"),
    [
        (tiny.Matern32(), 1),
        (tiny.Matern52(), 2),
        (1.5 * tinygp.transforms.Linear(jnp.ones(2), tiny.Matern52()), 2),
        (tiny.quasisep.Matern32(1.0), 1),
        (tiny.quasisep.SHO(1.0, 2.0), 1),
        (Own(tiny.Matern52()), 1),
        (theirs.Matern52(), 2),
        (theirs.RBF() + theirs.PoweredExponential(), 1),
    ],
)
def test_the_hosts_kernels_with_wrong_derivatives_are_refused(base, dimension):
    with pytest.raises(ValueError, match="Matern"):
        gp.apply_operators(base, left=dx**2)(np.zeros(dimension), np.zeros(dimension))


@pytest.mark.parametrize(
    ("base", "derivative_variance"),
    [
        (tiny.quasisep.Matern32(2.0, 3.0), 9 * 3 / 4),
        (tiny.quasisep.Matern52(2.0), 5 / 3 / 4),
        (tiny.quasisep.SHO(2.0, 3.0, 1.5), 1.5**2 * 4),
        (tiny.quasisep.SHO(2.0, 0.2), 4),
        (2.0 * tiny.quasisep.Cosine(np.pi) + tiny.quasisep.Matern32(1.0), 2 * 4 + 3),
        (tiny.quasisep.SHO(2.0, 3.0) * tiny.quasisep.Matern32(1.0), 4 + 3),
        (tiny.quasisep.Exp(2.0, 3.0), None),
        (tiny.quasisep.Celerite(1.1, 0.8, 0.9, 0.1), None),
    ],
)
def test_quasiseparable_kernels_match_tinygp(base, derivative_variance):
    times = jnp.array([0.3, 1.0, 2.5])
    gram = gp.apply_operators(base).gram(times[:, None], times[:, None])
    np.testing.assert_allclose(gram, base(times, times), rtol=1e-10)
    if derivative_variance is not None:
        kernel = gp.apply_operators(base, left=dx, right=dx)
        assert kernel([0.3], [0.3]) == pytest.approx(derivative_variance)
        expected = jax.grad(jax.grad(base.evaluate), 1)(0.3, 1.0)
        assert kernel([0.3], [1.0]) == pytest.approx(float(expected))


def test_unsupported_quasiseparable_use_is_refused_by_name():
    with pytest.raises(ValueError, match="On 2 axes, tinygp's quasiseparable SHO is not defined"):
        gp.apply_operators(tiny.quasisep.SHO(1.0, 2.0))(np.zeros(2), np.zeros(2))
    with pytest.raises(ValueError, match="quasiseparable kernel Wrapper is not supported"):
        gp.apply_operators(tiny.quasisep.Wrapper(tiny.quasisep.Exp(1.0)))
