import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.integrate
import sympy

import gpjax_pde as gp

dx, dt = gp.Derivative(axis=0), gp.Derivative(axis=1)
x, t, u, s = sympy.symbols("x t u s", real=True)


def both(kernel, operator):
    return gp.apply_operators(kernel, left=operator, right=operator)


def matern(nu, r):
    """Rasmussen and Williams' eq. 4.14 for r > 0, from SymPy's Bessel function."""
    nu = sympy.Rational(nu)
    z = sympy.Symbol("z", positive=True)
    form = 2 ** (1 - nu) / sympy.gamma(nu) * z**nu * sympy.besselk(nu, z)
    return sympy.simplify(sympy.expand_func(form).rewrite(sympy.exp)).subs(
        z, sympy.sqrt(2 * nu) * r
    )


@pytest.mark.parametrize("gap", [0, 1e-16, 1e-12, -1e-12, 1e-8])
def test_matern_derivatives_at_and_near_zero(gap):
    kernel = gp.Matern(nu=2.5)
    for base in (kernel, lambda p, q: kernel(p, q)):
        assert both(base, dx)([gap], [0.0]) == pytest.approx(5 / 3, rel=1e-7)
        assert both(base, dx**2)([gap], [0.0]) == pytest.approx(25, rel=1e-7)


def test_matern_known_values():
    kernel, origin = gp.Matern(nu=2.5), [0.0, 0.0]
    assert both(kernel, dx**2)([1e-4], [0.0]) == pytest.approx(24.985096004777, rel=1e-12)
    assert both(kernel, -(dx**2) + dt + 1)(origin, origin) == pytest.approx(31, rel=1e-12)
    assert gp.apply_operators(kernel, left=dx, right=dt)(origin, origin) == 0


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, 3.5, 4.5])
def test_every_matern_derivative_matches_the_bessel_form(nu):
    def exact(r):
        z = mpmath.sqrt(2 * nu) * abs(r) / 0.7
        return 1.3**2 * 2 ** (1 - nu) / mpmath.gamma(nu) * z**nu * mpmath.besselk(nu, z)

    gaps, base = np.array([[-1.1], [1e-6], [0.4]]), gp.Matern(nu, 0.7, 1.3)
    for order in range(2 * int(nu) + 1):
        m, n = order // 2, order - order // 2
        kernel = gp.apply_operators(base, left=dx**m, right=dx**n)
        with mpmath.workdps(40):
            expected = [(-1) ** n * float(mpmath.diff(exact, gap, order)) for (gap,) in gaps]
        np.testing.assert_allclose(jax.jit(kernel.gram)(gaps, [[0.0]])[:, 0], expected, rtol=1e-8)


def test_a_matern_variance_has_its_gradient():
    slope = jax.grad(lambda scale: both(gp.Matern(2.5, scale), dx**2)([0.3], [0.3]))(0.7)
    assert slope == pytest.approx(-4 * 25 / 0.7**5, rel=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda k: gp.apply_operators(k, right=dx**2),
        lambda k: gp.apply_operators(gp.RBF() + 2 * k, left=1 + dx @ gp.Shift(0, 1.0) @ dx),
        lambda k: gp.apply_operators(gp.apply_operators(k * gp.RBF(), left=dx), left=dx),
        lambda k: gp.MultiOutputGP(k, {"f": dt - dx**2}),
    ],
)
def test_too_rough_a_kernel_is_refused(call):
    with pytest.raises(ValueError, match=r"smoothness there is \d.*nu = \d.5"):
        call(gp.Matern(nu=1.5))


def kernel_pair(kind):
    """Return a kernel on (x, t), and its formula where x > u and t > s."""
    rbf = 1.69 * sympy.exp(-(((x - u) / 1.7) ** 2 + ((t - s) / 0.8) ** 2) / 2)
    periodic = sympy.exp(-((2.5 / sympy.pi * sympy.sin(sympy.pi * (t - s) / 2.5) / 0.9) ** 2) / 2)
    rough = matern("9/2", (x - u) / 2) * matern("9/2", (t - s) / 3)
    ours = gp.RBF([1.7, 0.8], 1.3), gp.Periodic(2.5, 0.9, axes=[1]), gp.Matern(4.5, [2, 3])
    return [
        (ours[0], rbf),
        (ours[2] + 0.5 * ours[1], rough + periodic / 2),
        (ours[0] * ours[1], rbf * periodic),
        (ours[1] * (lambda p, q: 1 + p[0] * q[0]), periodic * (1 + x * u)),
    ][kind]


def random_operator(random, depth):
    """Return an operator on two axes, and the same one acting on SymPy expressions."""
    axis, c = int(random.integers(2)), round(random.uniform(-0.3, 0.3), 2)
    if depth == 0:
        return [
            (gp.Derivative(axis), lambda e, at: e.diff(at[axis])),
            (gp.Shift(axis, c), lambda e, at: e.subs(at[axis], at[axis] + c)),
            (
                gp.Multiply(lambda p: jnp.sin(p[axis] + c) + p[1]),
                lambda e, at: (sympy.sin(at[axis] + c) + at[1]) * e,
            ),
        ][random.integers(3)]
    (A, a), (B, b) = random_operator(random, depth - 1), random_operator(random, 0)
    return [
        ((A - c) @ B, lambda e, at: a(b(e, at), at) - c * b(e, at)),
        (B @ A + gp.Derivative(axis), lambda e, at: b(a(e, at), at) + e.diff(at[axis])),
    ][random.integers(2)]


@pytest.mark.parametrize("seed", range(12))
def test_random_shifts_and_weights_match_sympy(seed):
    random = np.random.default_rng(seed)
    base, exact = kernel_pair(seed % 4)
    (A, a), (B, b) = random_operator(random, 2), random_operator(random, 1)
    expected = sympy.lambdify([x, t, u, s], a(b(exact, (u, s)), (x, t)), "math", cse=True)
    P, Q = random.uniform(2, 3, (2, 2)), random.uniform(-0.5, 0.4, (2, 2))
    actual = jax.jit(gp.apply_operators(base, left=A, right=B).gram)(P, Q)
    np.testing.assert_allclose(actual, [[expected(*p, *q) for q in Q] for p in P], 1e-9, 1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_joint_covariances_are_symmetric_and_positive(seed):
    random = np.random.default_rng(seed)
    A, B, C = (random_operator(random, 1)[0] for _ in range(3))
    kernels = {"u": gp.Matern(2.5, [1, 2]), "v": gp.RBF(1.5) * gp.Periodic(2.0, axes=[0])}
    process = gp.MultiOutputGP(kernels, {"a": {"u": A, "v": B}, "b": {"u": C}, "c": {"v": 1}})
    at = dict.fromkeys("abc", random.normal(size=(12, 2)))
    _, K = jax.jit(lambda process: gp.Unconditioned(process).joint(at))(process)
    np.testing.assert_allclose(K, K.T, atol=1e-12)
    assert np.linalg.eigvalsh(K).min() > -1e-11
    assert not K[12:24, 24:].any()


@pytest.mark.parametrize(("decay", "end"), [(1e-6, 3.0), (0.7, 30.0), (40.0, 1.2)])
def test_a_delayed_response_to_a_matern_matches_quadrature(decay, end):
    operator = gp.Response(decay, start=0.2) @ gp.Shift(0, -0.4)
    base = gp.Matern(1.5, 0.6)

    def integrand(time):
        r = 3**0.5 * abs(time - 0.4 - 0.7) / 0.6
        return np.exp(-decay * (end - time)) * (1 + r) * np.exp(-r)

    exact = scipy.integrate.quad(integrand, 0.2, end, points=[1.1], epsabs=0, epsrel=1e-12)[0]
    assert gp.apply_operators(base, left=operator)([end], [0.7]) == pytest.approx(exact, abs=1e-9)
    slope = gp.apply_operators(base, left=dx @ operator)([end], [0.7])
    assert slope == pytest.approx(integrand(end) - decay * exact, abs=1e-9)
