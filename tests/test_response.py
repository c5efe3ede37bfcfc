import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.integrate

import gpjax_pde as gp

dt = gp.Derivative(axis=0)
KERNELS = {
    "rbf": gp.RBF(lengthscale=0.5**0.5),
    "function": lambda p, q: jnp.exp(-jnp.sum((p - q) ** 2)),
}
either_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def one_side(a, t, s):
    """cov(Response(a) u(t), u(s)) under exp(-r²), by the erf formula in many digits."""
    a, t, s = map(mpmath.mpf, (a, t, s))
    tails = mpmath.erfc(a / 2 - (t - s)) - mpmath.erfc(a / 2 + s)
    return mpmath.sqrt(mpmath.pi) / 2 * mpmath.exp(a**2 / 4 - a * (t - s)) * tails


def both_sides(a, b, t, s):
    a, b, t, s = map(mpmath.mpf, (a, b, t, s))
    ends = one_side(a, t, s) + one_side(b, s, t)
    starts = mpmath.exp(-b * s) * one_side(a, t, 0) + mpmath.exp(-a * t) * one_side(b, s, 0)
    return (ends - starts) / (a + b)


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(60):
        yield


def covariance(kernel, a, b, t, s):
    left, right = (None if decay is None else gp.Response(decay) for decay in (a, b))
    return gp.apply_operators(kernel, left=left, right=right)(t[None], s[None])


@either_kernel
def test_the_values_that_the_erf_formula_gets_wrong(kernel):
    decays, one = jnp.array([1e-9, 1, 12, 53.2, 60]), jnp.ones(())
    both = [0.861527705935, 0.346753883372, 6.85172590223e-3, 3.53077773955e-4, 2.7762371328e-4]
    single = [0.746824132496, 0.507071122418, 0.0822209325833, 0.0187837375744, 0.0166574227968]
    actual = jax.vmap(
        lambda a: [covariance(kernel, *sides, one, one) for sides in ((a, a), (a, None), (None, a))]
    )
    np.testing.assert_allclose(jax.jit(actual)(decays), [both, single, single], rtol=1e-10)


@either_kernel
def test_accuracy_over_every_decay_and_window(kernel):
    random = np.random.default_rng(0)
    a, b = 10 ** random.uniform(-9, 3, (2, 300))
    a[:100], b[:100] = 10 ** random.uniform(-1, 3, (2, 100))
    t, s = 50 * 0.5**0.5 * random.uniform(size=(2, 300)) ** 2
    t[::7], s[::3] = 50 * 0.5**0.5, t[::3]
    compiled = jax.jit(jax.vmap(lambda *numbers: covariance(kernel, *numbers)))
    exact = np.vectorize(lambda *numbers: float(both_sides(*numbers)))
    sd_t, sd_s = np.sqrt(exact(a, a, t, t)), np.sqrt(exact(b, b, s, s))
    assert (abs(compiled(a, b, t, s) - exact(a, b, t, s)) < 1e-10 * sd_t * sd_s).all()
    single = np.vectorize(lambda *numbers: float(one_side(*numbers)))(a, t, s)
    assert (abs(compiled(a, None, t, s) - single) < 1e-10 * sd_t).all()


@either_kernel
def test_the_gradient_in_the_decay(kernel):
    decays, t, s = np.array([1e-9, 1e-3, 0.7, 53.2, 1e3]), np.array(2.0), np.array(1.5)
    slopes = jax.jit(jax.vmap(jax.grad(lambda a: covariance(kernel, a, a, t, s))))(decays)
    exact = [float(mpmath.diff(lambda a: both_sides(a, a, 2, 1.5), each)) for each in decays]
    np.testing.assert_allclose(slopes, exact, rtol=1e-8)


@pytest.mark.parametrize("decay", [1e-9, 0.7, 1e3])
def test_the_equation_undoes_the_response(decay):
    undone = (dt + decay) @ gp.Response(decay, start=-1.0)
    P = np.array([[-1.5 if decay < 1 else -1.001], [-1.0], [0.3], [20.0]])
    np.testing.assert_allclose(
        jax.jit(jax.vmap(undone(lambda p: jnp.cos(p[0]))))(P), np.cos(P[:, 0]), atol=1e-9
    )
    kernel = gp.RBF(0.8, 1.5)
    actual = gp.apply_operators(kernel, left=undone, right=undone)
    np.testing.assert_allclose(jax.jit(actual.gram)(P, P), kernel.gram(P, P), atol=1e-8)


def test_a_response_kernel_can_be_differentiated_as_a_plain_function():
    kernel, response, P = gp.RBF(0.8, 1.5), gp.Response(0.7), np.array([[0.0], [0.5], [2.0]])
    inner = gp.apply_operators(kernel, left=response, right=response)
    outer = gp.apply_operators(lambda p, q: inner(p, q), left=dt + 0.7, right=dt + 0.7)
    np.testing.assert_allclose(jax.jit(outer.gram)(P, P), kernel.gram(P, P), atol=1e-9)


def test_a_kernel_with_a_kink():
    def exact(s):
        def inner(u):
            return np.exp(-0.2 * (30 - u) - abs(s - u))

        return np.exp(-0.05 * (40 - s)) * scipy.integrate.quad(inner, 0, 30, points=[min(s, 30)])[0]

    kernel = gp.apply_operators(
        lambda p, q: jnp.exp(-abs(p - q).sum()), left=gp.Response(0.05), right=gp.Response(0.2)
    )
    expected = scipy.integrate.quad(exact, 0, 40, points=[30], epsabs=1e-12)[0]
    assert float(kernel([40.0], [30.0])) == pytest.approx(expected, rel=1e-9)


def test_responses_compose_with_derivatives_on_any_axis():
    dx, response = gp.Derivative(axis=0), gp.Response(0.6, axis=1, start=0.2)
    P = np.array([[0.1, 0.9], [0.7, 2.5], [-0.4, -0.3]])
    kernel = gp.RBF([1.7, 0.8], 1.5)
    left, right = 2.0 * response @ (dx**2 - 0.5), response @ gp.Derivative(axis=1)
    quick = gp.apply_operators(kernel, left=left, right=right)
    # By parts, the response to a derivative is u - decay Response u - exp(-decay t) u(start).
    to_start = gp.apply_operators(kernel, left=left).gram(P, P * [1, 0] + [0, 0.2])
    general = gp.apply_operators(kernel, left=left, right=1 - 0.6 * response)
    expected = jax.jit(general.gram)(P, P) - to_start * np.exp(-0.6 * (P[:, 1:].T - 0.2))
    np.testing.assert_allclose(jax.jit(quick.gram)(P, P), expected, atol=1e-10)


def test_an_axis_that_the_points_lack_is_refused():
    for kernel in KERNELS.values():
        with pytest.raises(ValueError, match="axis 1"):
            gp.apply_operators(kernel, left=gp.Response(1.0, axis=1))([1.0], [1.0])
