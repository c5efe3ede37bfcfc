"""The free parameters as one unconstrained vector."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gpjax_pde.compiling import jit_unoptimized
from gpjax_pde.models.base import family_of
from gpjax_pde.models.priors import Pooled, Prior
from gpjax_pde.operators import Scalar

Position = Float[Array | np.ndarray, " free"]


class Vector(Mapping[str, Array]):
    """Named numbers held in one array, so that many can be taken in one operation."""

    def __init__(self, names: Sequence[str], array: Array):
        self.index, self.array = {name: at for at, name in enumerate(names)}, array

    def __getitem__(self, name: str) -> Array:
        return self.array[..., self.index[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self.index)

    def __len__(self) -> int:
        return len(self.index)


def stack(values: Mapping[str, Any], names: Sequence[str]) -> Array:
    """Return the values of `names` as one array."""
    if isinstance(values, Vector):
        return _take(values.array, [values.index[name] for name in names])
    return jnp.array([values[name] for name in names], dtype=float)


class ParameterSpace(eqx.Module):
    """Named parameters, each free under a prior or fixed at a number."""

    names: tuple[str, ...] = eqx.field(static=True)
    """The free parameters, in the order of a position's entries."""
    fixed_names: tuple[str, ...] = eqx.field(static=True)
    fixed_values: np.ndarray
    families: tuple[Prior, ...]
    """The priors, stacked by type and pool, so that the code does not grow with their number."""
    members: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    def __init__(self, settings: Mapping[str, Prior | float]):
        free = {name: prior for name, prior in settings.items() if isinstance(prior, Prior)}
        self.names = tuple(free)
        self.fixed_names = tuple(name for name in settings if name not in free)
        self.fixed_values = np.array([settings[name] for name in self.fixed_names], float)
        priors = list(free.values())
        members: dict[Any, list[int]] = {}
        for at, (name, prior) in enumerate(free.items()):
            pool = (family_of(name), prior.common) if isinstance(prior, Pooled) else None
            members.setdefault((jax.tree.structure(prior), pool), []).append(at)
        self.members = tuple(map(tuple, members.values()))
        self.families = tuple(
            jax.tree.map(lambda *each: np.array(each, float), *(priors[at] for at in members))
            for members in self.members
        )

    @property
    def fixed(self) -> dict[str, float]:
        """The value of each parameter that is not free."""
        return dict(zip(self.fixed_names, np.asarray(self.fixed_values).tolist(), strict=True))

    @property
    def priors(self) -> dict[str, Prior]:
        """Each free parameter's own prior, on the host."""
        found = {
            at: jax.tree.map(lambda each, slot=slot: float(each[slot]), family)
            for family, members in zip(jax.device_get(self.families), self.members, strict=True)
            for slot, at in enumerate(members)
        }
        return {name: found[at] for at, name in enumerate(self.names)}

    def constrain(self, position: Position) -> Vector:
        """Return every parameter in natural units. Leading axes of `position` are kept."""
        position = jnp.asarray(position)
        parts = [
            family.constrain(_take(position, members))
            for family, members in zip(self.families, self.members, strict=True)
        ]
        fixed = jnp.broadcast_to(self.fixed_values, (*position.shape[:-1], len(self.fixed_names)))
        names = [self.names[at] for members in self.members for at in members]
        return Vector([*names, *self.fixed_names], jnp.concatenate([*parts, fixed], axis=-1))

    def natural(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the free parameters in natural units, on the host."""
        columns = np.moveaxis(np.asarray(_natural(self, positions)), -1, 0)
        return dict(zip(self.names, columns, strict=True))

    def log_prior(self, position: Position) -> Scalar:
        """Return the log prior density of a position, up to a constant."""
        densities = [
            family.log_density(_take(jnp.asarray(position), members)).sum()
            for family, members in zip(self.families, self.members, strict=True)
        ]
        return sum(densities, start=jnp.zeros(()))

    def position(self, values: Mapping[str, float]) -> np.ndarray:
        """Return the position of `values`; one that is missing or impossible becomes typical."""
        position = np.empty(len(self.names))
        for at, (name, prior) in enumerate(self.priors.items()):
            free = prior.unconstrain(values.get(name, np.nan))
            position[at] = prior.unconstrain(prior.typical()) if np.isnan(free) else free
        return position


@jit_unoptimized
def _natural(space: ParameterSpace, positions: Position) -> Array:
    return stack(space.constrain(positions), space.names)


def _take(array: Array, index: Sequence[int]) -> Array:
    """Select along the last axis, by slices if they are few: a gather's gradient is slow."""
    runs = np.split(np.array(index, int), np.flatnonzero(np.diff(index) != 1) + 1)
    if len(runs) > 4 or not len(index):
        return array[..., np.array(index, int)]
    return jnp.concatenate([array[..., run[0] : run[-1] + 1] for run in runs], axis=-1)
