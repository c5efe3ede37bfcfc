"""What the adapters share: one kernel for a host to call, and the vetting of a host's own."""

import functools
import math
import operator as python
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from gpjax_pde.kernels.base import Kernel, OperatorKernel, added, apply_operator_pair, as_kernel
from gpjax_pde.operators import Operator, Point, Scalar, check_axis
from gpjax_pde.process import MultiOutputGP

_POSITIVE = ("lengthscale", "amplitude", "period", "variance")


class SymmetricKernel(Kernel):
    """One operator on both sides, so that an optimiser cannot train the two apart."""

    base: Kernel
    operator: Operator

    def evaluate(self, p: Point, q: Point) -> Scalar:
        return apply_operator_pair(self.base, self.operator, self.operator, len(p)).evaluate(p, q)


class StackedKernel(Kernel):
    """Several outputs' covariance. A point's last coordinate is its output's index.

    Each point selects its own operator's coefficients, so a pair costs one block, not all.
    """

    kernels: dict[str, Kernel]
    outputs: tuple[dict[str, Operator], ...]

    def evaluate(self, p: Point, q: Point) -> Scalar:
        def selected(field: str, index: Scalar) -> Operator:
            own = (
                each[field] * (index == at) for at, each in enumerate(self.outputs) if field in each
            )
            return functools.reduce(python.add, own)

        parts = [
            apply_operator_pair(kernel, selected(field, p[-1]), selected(field, q[-1]), len(p) - 1)
            for field, kernel in self.kernels.items()
            if any(field in each for each in self.outputs)
        ]
        known = (jnp.isin(point[-1], jnp.arange(len(self.outputs))) for point in (p, q))
        return added(parts).evaluate(p[:-1], q[:-1]) + sum(jnp.where(k, 0, jnp.nan) for k in known)


class SelectedKernel(Kernel):
    """A kernel of some of the point's coordinates."""

    base: Kernel
    axes: tuple[int, ...] = eqx.field(static=True)

    def evaluate(self, p: Point, q: Point) -> Scalar:
        check_axis(max(self.axes), len(p))
        return self.base.evaluate(p[np.array(self.axes)], q[np.array(self.axes)])

    def smoothness(self, axis: int) -> float:
        return self.base.smoothness(self.axes.index(axis)) if axis in self.axes else math.inf


class OneAxisKernel(Kernel):
    """A host's kernel that has its right derivatives, through `base`, on one axis only."""

    base: Kernel
    name: str = eqx.field(static=True)
    reason: str = eqx.field(static=True, default="has wrong autodiff derivatives at zero distance")

    def evaluate(self, p: Point, q: Point) -> Scalar:
        self._check(len(p))
        return self.base.evaluate(p, q)

    def under(self, left: Operator, right: Operator, dimension: int) -> Kernel:
        self._check(dimension)
        return self.base.under(left, right, dimension)

    def smoothness(self, axis: int) -> float:
        return self.base.smoothness(0)

    def _check(self, dimension: int) -> None:
        if dimension != 1:
            raise ValueError(
                f"On {dimension} axes, {self.name} {self.reason}. Use gpjax_pde.Matern, or a "
                "product of its kernels on one axis each."
            )


def on_axes(base: Kernel, index: Any) -> Kernel:
    """Return a kernel of the coordinates that a number, a list or a slice chooses."""
    if isinstance(index, slice) and index == slice(None):
        return base
    axes = np.r_[index].tolist()
    if min(axes, default=-1) < 0 or getattr(index, "stop", 0) is None:
        raise ValueError(f"A kernel's axes are given as {index}. List them, counted from 0.")
    return SelectedKernel(base, tuple(axes))


def is_users_own(kernel: Any, abstract: type) -> bool:
    """Return whether a kernel takes nothing from its host but the abstract base class."""
    library = abstract.__module__.partition(".")[0]
    inherited = {each for each in type(kernel).__mro__ if each.__module__.startswith(f"{library}.")}
    parts = jax.tree.leaves(vars(kernel), is_leaf=lambda part: isinstance(part, abstract))
    return inherited <= {*abstract.__mro__} and not any(isinstance(p, abstract) for p in parts)


def for_host(source: Any) -> Kernel:
    """Return a kernel, or the stacked kernel of a process, with each number a leaf once."""
    if isinstance(source, MultiOutputGP):
        if source.constraints or source.means or source.sources:
            raise ValueError(
                "A kernel cannot hold a process's constraints, means or sources. Leave them out "
                "and give the host a mean of its own, or use DenseSolver."
            )
        return StackedKernel(source.kernels, tuple(map(source.operators, source.names)))
    return jax.tree.map(_tied, as_kernel(source), is_leaf=lambda k: isinstance(k, OperatorKernel))


def map_numbers(function: Callable[[Any, bool], Any], kernel: Kernel) -> Any:
    """Replace each trainable number, given whether it must be positive. A start is not one."""

    def replace(path: Any, number: Any) -> Any:
        name = getattr(path[-1], "name", None)
        if name == "start":
            return number if isinstance(number, jax.core.Tracer) else float(number)
        return function(jnp.asarray(number, float), name in _POSITIVE)

    return jax.tree.map_with_path(replace, kernel)


def _tied(kernel: Any) -> Any:
    if isinstance(kernel, OperatorKernel) and _same(kernel.left, kernel.right):
        return SymmetricKernel(kernel.base, kernel.left)
    return kernel


def _same(left: Operator, right: Operator) -> bool:
    (ours, structure), (theirs, other) = jax.tree.flatten(left), jax.tree.flatten(right)
    traced = jax.core.Tracer
    return bool(structure == other) and all(  # type: ignore[operator]
        a is b or not (isinstance(a, traced) or isinstance(b, traced) or a != b)
        for a, b in zip(ours, theirs, strict=True)
    )
