import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
import sympy

import gpjax_pde as gp

dx, dt = gp.Derivative(axis=0), gp.Derivative(axis=1)
L = -(dx**2) + dt + 1
ORIGIN = [0, 0]


def as_function(lengthscale, amplitude=1.0):
    return lambda p, q: (
        amplitude**2 * jnp.exp(-0.5 * jnp.sum(((p - q) / jnp.array(lengthscale)) ** 2))
    )


both_paths = pytest.mark.parametrize("rbf", [gp.RBF, as_function])


@both_paths
@pytest.mark.parametrize(
    ("left", "right", "lengthscale", "p", "expected"),
    [
        (None, L, [1, 1], [0, 1], 1.81959197914),
        (L, None, [1, 1], [0, 1], 0.606530659713),
        (L, L, [1, 1], [0, 1], 3.63918395828),
        (L, L, [1, 1], [0, 0], 7),
        # Niu et al.'s eq. 8, as printed, gives 1.9856.
        (L, L, [2, 1], [1, 0], 2.18211148178),
        (dx**4, gp.Derivative(order=4), [1, 1], [0, 0], 105),
        (1 - dx, None, [1, 1], [1, 0], 2 * np.exp(-0.5)),
    ],
)
def test_known_values(rbf, left, right, lengthscale, p, expected):
    kernel = gp.apply_operators(rbf(lengthscale), left=left, right=right)
    assert jax.jit(lambda k: k(p, ORIGIN))(kernel) == pytest.approx(expected, rel=1e-10)


@both_paths
def test_agrees_with_gpy_ode_st(rbf):
    operator = -0.7 * dx**2 + 1.3 * dt + 0.4
    sides = [(None, [[0.1, 0.3], [1.2, 1.0]]), (operator, [[0.1, 0.3], [-0.5, 0.9]])]
    base = rbf([1.7, 0.8], 1.5)
    blocks = [
        [gp.apply_operators(base, left=A, right=B).gram(P, Q) for B, Q in sides] for A, P in sides
    ]
    expected = [
        [2.25, 1.24455141, 1.4449827, -0.96820448],
        [1.24455141, 2.25, 2.44265357, 0.81667579],
        [1.4449827, 2.44265357, 7.1334006, 2.58201592],
        [-0.96820448, 0.81667579, 2.58201592, 7.1334006],
    ]
    np.testing.assert_allclose(np.block(blocks), expected, atol=1e-8, rtol=0)


@both_paths
@pytest.mark.parametrize("seed", range(3))
def test_reaction_diffusion_matches_sympy(rbf, seed):
    random = np.random.default_rng(seed)
    values = dict(zip(oracles.VALUES, np.exp(random.normal(size=6) / 2), strict=True))
    operator = -values["D"] * dx**2 + values["alpha"] * dt + values["beta"]
    base = rbf([values["lengthscale_x"], values["lengthscale_t"]], values["amplitude"])
    P, sides = random.normal(size=(5, 2)), (None, operator)
    blocks = [[gp.apply_operators(base, left=A, right=B).gram(P, P) for B in sides] for A in sides]
    points = {"protein": P, "mRNA": P}
    expected = oracles.covariance(values, points, points)
    np.testing.assert_allclose(np.block(blocks), expected, rtol=1e-10, atol=1e-13)


def random_operator(random, depth):
    """Return an operator on three axes, and the same one acting on SymPy expressions."""
    if depth == 0:
        axis, order = (int(each) for each in random.integers(3, size=2))
        return gp.Derivative(axis, order // 2 + 1), lambda e, at: e.diff(at[axis], order // 2 + 1)
    (A, a), (B, b) = random_operator(random, depth - 1), random_operator(random, 0)
    c = random.normal()
    return [
        (A + c * B, lambda e, at: a(e, at) + c * b(e, at)),
        (c - A, lambda e, at: c * e - a(e, at)),
        (A @ (B + c), lambda e, at: a(b(e, at) + c * e, at)),
    ][random.integers(3)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("stationary", [True, False])
def test_random_operators_match_sympy(seed, stationary):
    random = np.random.default_rng(seed)
    p, q = sympy.symbols("p:3"), sympy.symbols("q:3")
    scales = random.uniform(0.5, 2, 3)
    if stationary:
        base = gp.RBF(scales, 1.3)
        exact = 1.3**2 * sympy.exp(-sum(((p[i] - q[i]) / scales[i]) ** 2 for i in range(3)) / 2)
    else:
        base = lambda p, q: jnp.exp(jnp.sum(scales * p * q))  # noqa: E731
        exact = sympy.exp(sum(scales[i] * p[i] * q[i] for i in range(3)))
    (A, a), (B, b) = random_operator(random, 2), random_operator(random, 1)
    expected = sympy.lambdify([p, q], a(b(exact, q), p))
    P = random.normal(size=(3, 3))
    actual = jax.jit(gp.apply_operators(base, left=A, right=B).gram)(P, P)
    np.testing.assert_allclose(actual, [[expected(u, v) for v in P] for u in P], 1e-10, 1e-12)


def test_high_orders_match_the_double_factorial():
    kernel = gp.apply_operators(gp.RBF(0.7), left=dx**6, right=dx**6)
    assert jax.jit(kernel)([0.3], [0.3]) == pytest.approx(10395 / 0.7**12, rel=1e-10)


@both_paths
def test_applying_twice_composes(rbf):
    base, P = rbf([1.7, 0.8]), np.random.default_rng(0).normal(size=(3, 2))
    twice = gp.apply_operators(gp.apply_operators(base, left=dt, right=dx), left=dx + 2)
    once = gp.apply_operators(base, left=(dx + 2) @ dt, right=dx)
    np.testing.assert_allclose(twice.gram(P, P), once.gram(P, P), rtol=1e-12)
    np.testing.assert_allclose(twice.diagonal(P), np.diag(once.gram(P, P)), rtol=1e-12)


def test_an_operator_of_ones_own_joins_the_algebra():
    class Mirror(gp.Operator):
        def __call__(self, field):
            return lambda point: field(-point)

    # d/dp [k(-p, q)] + 2 k(p, q) = -(p + q) exp(-(p + q)² / 2) + 2 exp(-(p - q)² / 2)
    kernel = gp.apply_operators(gp.RBF(), left=dx @ Mirror() + 2)
    assert kernel([0.5], [1.5]) == pytest.approx(-2 * np.exp(-2) + 2 * np.exp(-0.5), rel=1e-12)


def test_jit_grad_and_vmap_pass_through():
    def variance(D, lengthscale):
        return gp.apply_operators(gp.RBF(lengthscale), left=D * dx**2, right=D * dx**2)

    # cov(D u'', D u'') = 3 D² / lengthscale⁴
    batch = jax.vmap(variance)(jnp.array([1.0, 2.0]), jnp.array([1.0, 0.5]))
    values = jax.jit(jax.vmap(lambda kernel: kernel([0.0], [0.0])))(batch)
    np.testing.assert_allclose(values, [3, 192], rtol=1e-12)
    for differentiate in (jax.grad, jax.jacfwd):
        gradient = differentiate(lambda *a: variance(*a)([0.0], [0.0]), (0, 1))(2.0, 0.5)
        np.testing.assert_allclose(gradient, [192, -1536], rtol=1e-12)


def test_each_side_has_its_own_gradient_when_both_are_one_operator():
    operator = 2.0 * dx + 3.0
    kernel = gp.apply_operators(gp.RBF(), left=operator, right=operator)
    gradient = jax.grad(lambda k: k([1.0], [0.0]))(kernel)
    # k' = -k and k'' = 0 at a distance of one lengthscale.
    np.testing.assert_allclose(jax.tree.leaves(gradient.left), np.exp(-0.5) * np.array([-3, 5]))
    np.testing.assert_allclose(jax.tree.leaves(gradient.right), np.exp(-0.5) * np.array([3, 1]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gp.RBF([1, 2, 3])(ORIGIN, ORIGIN), "lengthscale"),
        (lambda: gp.RBF().gram(np.zeros(3), np.zeros(3)), r"\(n, d\)"),
        (lambda: gp.RBF()([0.0], ORIGIN), r"\(d,\)"),
        (lambda: gp.apply_operators(gp.RBF(), left=dt)([0.0], [0.0]), "axis 1"),
        (lambda: gp.apply_operators(3.0), "function"),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_kernel_needs_no_float64_pandas_or_matplotlib_but_a_fit_needs_float64(root):
    program = f"""
import sys, jax, gpjax_pde as gp
d = gp.Derivative()
value = gp.apply_operators(gp.RBF(0.5), left=d, right=d)([0.0], [0.0])
print(value.dtype, value, "pandas" in sys.modules, "matplotlib" in sys.modules)
gp.load({str(root / "configs/simulated_pde.toml")!r}).run()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["float32", "4.0", "False", "False"]
    assert 'jax.config.update("jax_enable_x64", True)' in done.stderr
