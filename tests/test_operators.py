import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gpjax_pde as gp

dx, dt = gp.Derivative(axis=0), gp.Derivative(axis=1)


def field(point):
    return jnp.exp(2 * point[0] + 3 * point[1])


# On this field, d/dx multiplies by 2 and d/dt by 3.
@pytest.mark.parametrize(
    ("operator", "eigenvalue"),
    [
        (1 - dx, -1),
        (dx - 1, 1),
        (4 + dt, 7),
        (-dx, -2),
        (dx - dt, -1),
        (dx * 2.5, 5),
        (np.float64(2.5) * dx, 5),
        (jnp.array(2.5) * dx, 5),
        (jnp.array(5.0) - dx, 3),
        (dt / 2, 1.5),
        (dx**0, 1),
        (dx**3, 8),
        ((dx + dt) ** 2, 25),
        (dx @ (dt + 1), 8),
        (gp.Derivative(axis=1, order=3), 27),
        (gp.Derivative(order=0), 1),
        (sum([dx, dt]), 5),
    ],
)
def test_the_algebra_and_its_expansion(operator, eigenvalue):
    point = jnp.array([0.2, -0.1])
    assert operator(field)(point) / field(point) == pytest.approx(eigenvalue, rel=1e-12)
    expanded = sum(c * 2**m * 3**n for (m, n), c in operator.terms(2).items())
    assert expanded == pytest.approx(eigenvalue, rel=1e-12)


def test_coefficients_are_leaves():
    assert jax.tree.leaves(2 * dx**2 + 0.5) == [2.0, 0.5]
    gradient = jax.jit(jax.grad(lambda operator: operator(field)(jnp.zeros(2))))(2 * dx**2 + 0.5)
    assert jax.tree.leaves(gradient) == pytest.approx([4, 1])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dx * dt, "@"),
        (lambda: dx**-1, "whole number"),
        (lambda: dx**0.5, "whole number"),
        (lambda: gp.Derivative(axis=-1), "axis"),
        (lambda: jnp.ones(2) * dx, "one number"),
        (lambda: dt(field)(jnp.zeros(1)), "axis 1"),
    ],
)
def test_misuse_is_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
