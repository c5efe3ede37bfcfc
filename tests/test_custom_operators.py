import numpy as np
import pytest

import gpjax_pde as gp
from gpjax_pde.kernels.base import SmoothnessError


class CustomDerivative(gp.Operator):
    """The first derivative along `axis`, which may be negative, applied `order` times."""

    order: int
    axis: int = 0

    def __call__(self, field):
        return lambda point: gp.Derivative(self.axis % len(point), self.order)(field)(point)

    def terms(self, dimension):
        orders = [0] * dimension
        orders[self.axis] = self.order
        return {tuple(orders): 1.0}


@pytest.mark.parametrize(
    "build_operator",
    [
        lambda derivative: derivative(order=2),
        lambda derivative: derivative(order=2, axis=1),
        lambda derivative: 1 - 2 * derivative(order=2),
        lambda derivative: derivative(order=1) @ gp.Shift(0, 1.0) @ derivative(order=1),
    ],
)
@pytest.mark.parametrize(
    "apply_operator",
    [
        lambda operator: gp.apply_operators(gp.Matern(1.5), left=operator, right=operator),
        lambda operator: gp.MultiOutputGP(gp.Matern(1.5), {"f": operator}),
    ],
)
def test_custom_operator_raises_same_error_as_derivative(build_operator, apply_operator):
    with pytest.raises(SmoothnessError) as expected:
        apply_operator(build_operator(gp.Derivative))
    with pytest.raises(SmoothnessError) as actual:
        apply_operator(build_operator(CustomDerivative))
    assert str(actual.value) == str(expected.value)


def test_dimension_dependent_orders_are_validated_at_evaluation():
    operator, point = CustomDerivative(order=2, axis=-1), np.zeros(2)
    smooth_last = gp.Matern(1.5, axes=[0]) * gp.RBF(0.5, axes=[1])
    kernel = gp.apply_operators(smooth_last, left=operator, right=operator)
    assert kernel(point, point) == pytest.approx(3 / 0.5**4)
    with pytest.raises(SmoothnessError, match="along axis 1"):
        gp.apply_operators(gp.Matern(1.5), left=operator, right=operator)(point, point)
    with pytest.raises(SmoothnessError, match=r"'f' takes 2 .* along axis 1"):
        gp.MultiOutputGP(gp.Matern(1.5), {"f": operator}).covariance("f", "f", 2)
