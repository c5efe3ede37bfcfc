"""The multi-output Gaussian process, and the measurements that it is fitted to."""

import abc
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from gpjax_pde.conversion import get_mask, to_float_array
from gpjax_pde.kernels import Kernel, KernelFunction, as_kernel
from gpjax_pde.kernels.base import added, apply_operator_pair, require_smoothness
from gpjax_pde.noise import Gaussian, Noise, RockeDurbin
from gpjax_pde.normal_form import is_differential, parts_of
from gpjax_pde.operators import Operator, Point, as_operator, as_pytree

_ONLY_FIELD = "u"


class Observations(eqx.Module):
    """The measurements of one output.

    A row is skipped if any of its elements is masked. The arguments may be traced by `jit`, `vmap`
    or `grad`; the numbers in a traced argument are not validated.

    Args:
        points: Where it was measured, shape (n, d). Datetimes become seconds since the Unix
            epoch, and durations become seconds.
        values: What was measured, shape (n,) or (n, 1).
        variances: Each row's noise variance, or one for all rows. The process's `noise` for
            this output multiplies the standard deviations, so leave the variances at 1 to let
            it be the noise level itself.
    """

    points: Float[np.ndarray, "n d"]
    values: Float[np.ndarray, " n"]
    variances: Float[np.ndarray, " n"]

    def __init__(self, points: ArrayLike, values: ArrayLike, variances: ArrayLike = 1.0):
        masks = [get_mask(array) for array in (points, values, variances)]
        point_array, value_array, variance_array = map(_to_array, (points, values, variances))
        row_count = _validate_shapes(point_array.shape, value_array.shape, variance_array.shape)
        variance_array = variance_array.reshape(-1) * np.ones(row_count)
        arrays = [point_array, value_array.reshape(-1), variance_array]
        is_masked, is_valid = np.zeros(row_count, bool), np.ones(row_count, bool)
        for array, mask in zip(arrays, masks, strict=True):
            if mask.any():
                is_masked |= np.atleast_1d(mask).reshape(-1, array.size // row_count).any(axis=1)
            if isinstance(array, np.ndarray):
                is_valid &= np.isfinite(array).reshape(row_count, -1).all(axis=1)
        if isinstance(variance_array, np.ndarray):
            is_valid &= variance_array >= 0
        if not (is_valid | is_masked).all():
            raise ValueError(
                f"Row {np.argmin(is_valid | is_masked)} has a number that is not finite, or a "
                "negative variance. Correct it or leave it out."
            )
        if is_masked.all():
            raise ValueError(f"All {row_count} rows are masked. Give at least one unmasked row.")
        if is_masked.any():
            arrays = [array[~is_masked] for array in arrays]
        self.points, self.values, self.variances = arrays

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> Observations:
        """Return some of the rows."""
        return Observations(self.points[rows], self.values[rows], self.variances[rows])


def _to_array(array: Any) -> Any:
    """Return a traced argument as a JAX array, and any other as a NumPy array."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(array)):
        return jnp.asarray(array, float)
    return to_float_array(array)


def _validate_shapes(
    points: tuple[int, ...], values: tuple[int, ...], variances: tuple[int, ...]
) -> int:
    """Return the number of rows, given the shapes of the arguments of `Observations`."""
    if len(points) != 2 or 0 in points or values not in (points[:1], (points[0], 1)):
        raise ValueError(
            "Expected points of shape (n, d) and values of shape (n,), with n at least 1, "
            f"but got {points} and {values}."
        )
    if variances not in ((), (1,), (1, 1), points[:1], (points[0], 1)):
        raise ValueError(
            f"Expected one variance, or variances of shape {points[:1]}, but got {variances}."
        )
    return points[0]


Data = Mapping[str, Observations]
"""The observations of each measured output, by its name."""


class Multiplicative(NamedTuple):
    """What Rocke-Durbin noise adds to the Gaussian kind, which is its additive part."""

    sigma_mu: Any
    background: dict[str, Any]
    """Each measured output's c."""


class Process(eqx.Module):
    """What a solver needs of a model at one value of its parameters."""

    noise: eqx.AbstractVar[dict[str, Any]]
    multiplicative: eqx.AbstractVar[Multiplicative | None]

    @abc.abstractmethod
    def covariance(self, left: str, right: str, dimension: int) -> Kernel:
        """Return the covariance of two outputs, on a space with `dimension` axes."""

    @property
    def given(self) -> dict[str, Observations]:
        """The constraints: rows that the prior is conditioned on before any data."""
        return {}

    def mean(self, output: str, points: Any) -> Any:
        """Return the prior mean at each of the (n, d) points, or one number for all."""
        return 0.0

    def noise_variances(self, output: str, rows: Observations) -> Any:
        """Return the variance of each row's additive noise."""
        return self.noise[output] ** 2 * rows.variances

    def noise_of(self, output: str, rows: Observations) -> Noise:
        """Return the rows' whole noise."""
        variances = self.noise_variances(output, rows)
        if self.multiplicative is None:
            return Gaussian(variances)
        sigma_mu, background = self.multiplicative
        return RockeDurbin(sigma_mu, variances**0.5, background[output])


class MultiOutputGP(Process):
    """Outputs that are linear operators applied to independent fields (Niu et al., eq. 12).

    Args:
        kernel: The field's covariance, or several fields' by their names.
        outputs: The operator that gives each output, by its name. With several fields, it is a
            mapping from fields to operators, whose results add up. A number stands for that
            multiple of the field.
        noise: For each output, the factor on its observations' standard deviations; 1 for an
            output that is left out.
        multiplicative: Makes the noise Rocke and Durbin's, which only `Experiment.run` fits.
        mean: The field's constant prior mean, or several fields' by their names.
        sources: For some outputs, a known number or function of the point that is added.
        constraints: For some outputs, rows that the prior is conditioned on. The likelihood is
            then that of the data given these rows.

    Raises:
        ValueError: If an operator needs more derivatives than its field has.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    """The outputs in the order given, which a dictionary loses under `jit`."""
    kernels: dict[str, Kernel]
    outputs: dict[str, dict[str, Operator]]
    noise: dict[str, Any]
    multiplicative: Multiplicative | None
    means: dict[str, Any]
    sources: dict[str, Any]
    constraints: dict[str, Observations]

    def __init__(
        self,
        kernel: Kernel | KernelFunction | Mapping[str, Any],
        outputs: Mapping[str, Any],
        noise: Mapping[str, Any] | None = None,
        multiplicative: Multiplicative | None = None,
        *,
        mean: Any = None,
        sources: Mapping[str, Any] | None = None,
        constraints: Data | None = None,
    ):
        kernels = kernel if isinstance(kernel, Mapping) else {_ONLY_FIELD: kernel}
        self.kernels = {field: as_kernel(each) for field, each in kernels.items()}
        self.names, self.multiplicative = tuple(outputs), multiplicative
        self.outputs = {
            name: {f: as_operator(v) for f, v in self._by_field(each, f"Output {name!r}").items()}
            for name, each in outputs.items()
        }
        self.noise = {**dict.fromkeys(outputs, 1.0), **(noise or {})}
        self.means = {} if mean is None else self._by_field(mean, "`mean`")
        self.sources = {k: as_pytree(v) if callable(v) else v for k, v in (sources or {}).items()}
        self.constraints = dict(constraints or {})
        for name in [*self.noise, *self.sources, *self.constraints]:
            for field, operator in self.operators(name).items():
                require_smoothness(self.kernels[field], operator, repr(name))

    @property
    def given(self) -> dict[str, Observations]:
        return self.constraints

    @property
    def kernel(self) -> Kernel:
        """The covariance of the only field."""
        (kernel,) = self.kernels.values()
        return kernel

    def operators(self, output: str) -> dict[str, Operator]:
        """Return the operator that `output` applies to each field."""
        if output not in self.outputs:
            raise ValueError(f"There is no output {output!r}. Use one of {list(self.names)}.")
        return self.outputs[output]

    def covariance(self, left: str, right: str, dimension: int) -> Kernel:
        a, b = self.operators(left), self.operators(right)
        names = repr(left), repr(right)
        return added(
            [
                apply_operator_pair(self.kernels[f], a[f], b[f], dimension, names)
                for f in a
                if f in b
            ]
        )

    def mean(self, output: str, points: Any) -> Any:
        source, points = self.sources.get(output, 0.0), jnp.asarray(points)
        total = jax.vmap(source)(points) if callable(source) else source
        for field, operator in self.operators(output).items():
            if field in self.means:
                total = total + self.means[field] * _of_one(operator, points)
        return total

    def _by_field(self, value: Any, name: str) -> dict[str, Any]:
        if not isinstance(value, Mapping) and len(self.kernels) == 1:
            return dict.fromkeys(self.kernels, value)
        if not isinstance(value, Mapping) or not set(value) <= set(self.kernels):
            raise ValueError(f"{name} must be a mapping from some of {list(self.kernels)}.")
        return dict(value)


def _of_one(operator: Operator, points: Any) -> Any:
    """Return the operator applied to the constant 1: one number, if it is the same everywhere."""
    dimension = points.shape[1]
    parts = parts_of(operator, dimension)
    if all(part.weight is None and is_differential(part.operator) for part in parts):
        return sum(part.operator.terms(dimension).get((0,) * dimension, 0.0) for part in parts)

    def one(point: Point) -> Any:
        return jnp.ones((), point.dtype)

    return jax.vmap(operator(one))(points)


def count_rows(data: Data) -> int:
    """Return the number of observations of all outputs."""
    return sum(map(len, data.values()))


def bounding_box(data: Data) -> Float[np.ndarray, "d 2"]:
    """Return the lowest and highest coordinate of the observations along each axis."""
    low = np.min([rows.points.min(0) for rows in data.values()], axis=0)
    high = np.max([rows.points.max(0) for rows in data.values()], axis=0)
    return np.stack([low, high], axis=1)


def grid(box: Float[np.ndarray, "d 2"], count: int) -> Float[np.ndarray, "m d"]:
    """Return `count` evenly spaced coordinates per axis, or one where the box is flat."""
    axes = [np.unique(np.linspace(low, high, count)) for low, high in box]
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(box))
