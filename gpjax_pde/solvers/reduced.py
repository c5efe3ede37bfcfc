"""The reduced solver: the data enter through sums gathered once, so a step costs O(R³).

The field is Σ w_r φ_r over R basis functions, with w ~ N(0, P). An output's features are
Φ = Σ_a c_a Φ_a over its operator's terms, so Φᵀ Σ⁻¹ Φ is a weighted sum of fixed matrices.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gpjax_pde.operators import Orders, Scalar
from gpjax_pde.process import Data, MultiOutputGP, Observations, count_rows
from gpjax_pde.solvers.base import Conditional, HeldOut, Solver, without_own_row
from gpjax_pde.solvers.basis import Basis, output_parts, scaled_terms, term_pairs
from gpjax_pde.solvers.condensing import Condensed
from gpjax_pde.solvers.linalg import (
    Matrix,
    cholesky,
    log_integral,
    solve_lower,
    triangular_inverse,
    weighted_gram,
)
from gpjax_pde.solvers.projection import BYTES_A_FEATURE, ProjectedConditional, Projection


class _Output(eqx.Module):
    """What is kept of one output's rows, beside its share of the solver's matrices."""

    name: str = eqx.field(static=True)
    terms: tuple[Orders, ...] = eqx.field(static=True)
    rows: float
    weight: float
    """Σ 1 / variance"""
    centre: float
    """The values' weighted mean."""
    squares: float
    """Σ (value - centre)² / variance"""
    log_variances: float
    """Σ log(2π variance)"""


class _Evidence(NamedTuple):
    """The log density -(wᵀ gram w - 2 shiftᵀ w + misfit) / 2 of some rows."""

    gram: Any
    shift: Any
    misfit: Any

    def plus(self, other: _Evidence) -> _Evidence:
        return _Evidence(*(a + b for a, b in zip(self, other, strict=True)))

    def through(self, matrix: Matrix) -> _Evidence:
        """Return the same in terms of v, where w = matrix v."""
        return _Evidence(matrix.T @ self.gram @ matrix, self.shift @ matrix, self.misfit)


class ReducedSolver(Solver):
    """An approximation that is right only near the parameters its basis was chosen for.

    Build one with `gather`. `gpjax_pde.inference.reduction` chooses bases and verifies them.
    """

    basis: Basis
    outputs: tuple[_Output, ...]
    grams: Float[np.ndarray, "pairs size size"]
    """Φ_aᵀ Σ⁻¹ Φ_b + its transpose, for each output's pairs of terms a < b; once for a = b."""
    projections: Float[np.ndarray, "rows size"]
    """Φ_aᵀ Σ⁻¹ (values - centre), and then Φ_aᵀ Σ⁻¹ 1, for each output's terms."""
    kept: dict[str, Observations]
    """The outputs that no fixed sums describe. Like constraints, they cost O(R²) a row and step."""
    mask: Float[np.ndarray, " size"]
    careful: bool = eqx.field(static=True, default=False)
    """Whether to avoid the prior's precision, whose rounding shows at lengthscales far longer than
    the basis's shortest. That takes two more matrix products."""

    @classmethod
    def gather(
        cls, data: Mapping[str, Condensed], basis: Basis, gp: MultiOutputGP
    ) -> ReducedSolver:
        """Sum over the rows. `gp` gives the form of the operators; its numbers are not used."""
        size, dimension = len(basis), len(basis.axes)
        outputs, grams, projections = [], [np.zeros((0, size, size))], [np.zeros((0, size))]
        kept = {}
        for name, rows in data.items():
            if terms := gathered_terms(gp, name, dimension):
                output, gram, projection = _gather(name, rows, basis, terms)
                outputs.append(output)
                grams.append(gram)
                projections.append(projection)
            else:
                kept[name] = rows.rows
        sums = np.concatenate(grams), np.concatenate(projections)
        return cls(basis, tuple(outputs), *sums, kept, np.ones(size))

    @staticmethod
    def memory(data: Data, size: int, gp: MultiOutputGP) -> int:
        """Return an upper estimate of the bytes that building it and one gradient take."""
        matrices, kept = 8, count_rows(gp.given)
        for name, rows in data.items():
            terms = gathered_terms(gp, name, rows.points.shape[1])
            matrices, kept = (
                matrices + 3 * len(term_pairs(len(terms))),
                kept + len(rows) * (not terms),
            )
        return 8 * matrices * size**2 + BYTES_A_FEATURE * kept * size

    @property
    def basis_size(self) -> int:
        return len(self.basis)

    def restricted(self, basis: Basis) -> ReducedSolver:
        """Return the solver on a smaller basis from the same ranking, without reading the data."""
        at = self._positions(basis)
        sums = np.ascontiguousarray(self.grams[:, at][:, :, at]), self.projections[:, at]
        return ReducedSolver(basis, self.outputs, *sums, self.kept, self.mask[at], self.careful)

    def masked(self, basis: Basis) -> ReducedSolver:
        """Return the same likelihood as `restricted` in this solver's shapes: no new compile."""
        mask = np.isin(np.arange(len(self.basis)), self._positions(basis)).astype(float)
        grams, projections = self.grams * np.outer(mask, mask), self.projections * mask
        return dataclasses.replace(self, grams=grams, projections=projections, mask=mask)

    def log_likelihood(self, gp: MultiOutputGP) -> Scalar:
        projection = Projection(gp, self.basis)
        if not (self.kept or gp.given or self.careful):
            # In terms of w, which spares two matrix products.
            (precision, log_whitener), seen = projection.precision(), self._gathered(projection)
            return log_integral(precision + seen.gram, seen.shift) + log_whitener - seen.misfit / 2
        prior, posterior = self._whitened(projection)
        value = log_integral(posterior.gram, posterior.shift) - posterior.misfit / 2
        return value - log_integral(prior.gram, prior.shift) if gp.given else value

    def condition(self, gp: MultiOutputGP) -> Conditional:
        projection = Projection(gp, self.basis)
        precision, shift, _ = self._whitened(projection)[1]
        root = triangular_inverse(factor := cholesky(precision))
        return ProjectedConditional(gp, projection, solve_lower(factor, shift) @ root, root)

    def held_out(self, gp: MultiOutputGP, rows: Data, index: Array) -> HeldOut:
        conditional, parts = self.condition(gp), []
        for name, each in sorted(rows.items()):
            change, _, left = conditional.project(name, jnp.asarray(each.points))
            misfit = each.values - gp.mean(name, each.points) - change
            parts.append(without_own_row(misfit, (left**2).sum(0), gp.noise_variances(name, each)))
        return HeldOut.gaussian(*map(jnp.concatenate, zip(*parts, strict=True)))

    def _whitened(self, projection: Projection) -> tuple[_Evidence, _Evidence]:
        """Return the density of z given the constraints, and given the data too."""
        prior = _Evidence(jnp.eye(len(self.basis)), jnp.zeros(len(self.basis)), 0.0)
        for name, rows in projection.gp.given.items():
            prior = prior.plus(self._of_rows(projection, name, rows)._replace(misfit=0.0))
        posterior = prior
        if self.outputs:
            posterior = posterior.plus(self._gathered(projection).through(projection.root()))
        for name, rows in self.kept.items():
            posterior = posterior.plus(self._of_rows(projection, name, rows))
        return prior, posterior

    def _of_rows(self, projection: Projection, name: str, rows: Observations) -> _Evidence:
        features = projection.features(name, jnp.asarray(rows.points)).T * self.mask[None]
        residuals = rows.values - projection.gp.mean(name, rows.points)
        weights = 1 / projection.gp.noise_variances(name, rows)
        misfit = jnp.sum(weights * residuals**2 - jnp.log(weights / (2 * np.pi)))
        return _Evidence(weighted_gram(features, weights), (weights * residuals) @ features, misfit)

    def _gathered(self, projection: Projection) -> _Evidence:
        """Return the gathered outputs' density in terms of w."""
        gp, dimension, size = projection.gp, len(self.basis.axes), len(self.basis)
        pairs, singles, shifts, misfit = [], [], [], 0.0
        for output in self.outputs:
            (part,), noise = output_parts(gp, output.name, dimension), gp.noise[output.name]
            c = scaled_terms(gp, output.name, part, output.terms)
            gap = output.centre - gp.mean(output.name, jnp.zeros((1, dimension)))
            pairs.append([c[a] * c[b] for a, b in term_pairs(len(c))])
            singles.append([each * by / noise for by in (1.0, gap) for each in c])
            shifts.append(part.shift)
            misfit += (output.squares + output.weight * gap**2) / noise**2
            misfit += output.rows * jnp.log(noise**2) + output.log_variances

        def of(chosen: list[bool]) -> _Evidence:
            pair, single = (
                jnp.array([v * on for own, on in zip(each, chosen, strict=True) for v in own])
                for each in (pairs, singles)
            )
            gram = (pair @ self.grams.reshape(len(pair), -1)).reshape(size, size)
            return _Evidence(gram, single @ self.projections, 0.0)

        total = of([not shift for shift in shifts])
        for shift in filter(None, shifts):
            transport = projection.transport(shift) * self.mask[None]
            total = total.plus(of([each is shift for each in shifts]).through(transport))
        return total._replace(misfit=misfit)

    def _positions(self, basis: Basis) -> list[int]:
        position = {tuple(product): at for at, product in enumerate(self.basis.index)}
        return [position[tuple(product)] for product in basis.index]


def gathered_terms(gp: MultiOutputGP, output: str, dimension: int) -> tuple[Orders, ...]:
    """Return the terms of an output's operator; none if no fixed sums describe its rows."""
    part, *others = output_parts(gp, output, dimension)
    if others or part.weight is not None or np.ndim(gp.mean(output, np.zeros((1, dimension)))):
        return ()
    return (*part.operator.terms(dimension),)


def _gather(
    name: str, condensed: Condensed, basis: Basis, terms: tuple[Orders, ...]
) -> tuple[_Output, np.ndarray, np.ndarray]:
    pairs, rows, centre = term_pairs(len(terms)), condensed.rows, condensed.centre
    grams = np.zeros((len(pairs), len(basis), len(basis)))
    projections = np.zeros((len(terms), 2, len(basis)))
    for points, weights in condensed.batches():
        features = basis.features(points, terms)
        weighted = [each.T * weights[0] for each in features]
        projections += [weights[::-1] @ each for each in features]
        for gram, (a, b) in zip(grams, pairs, strict=True):
            gram += weighted[a] @ features[b]
    for gram, (a, b) in zip(grams, pairs, strict=True):
        gram[:] = (gram + gram.T) / (1 + (a == b))
    weight = float(np.sum(1 / rows.variances))
    squares = float(np.sum((rows.values - centre) ** 2 / rows.variances))
    log_variances = float(np.log(2 * np.pi * rows.variances).sum())
    output = _Output(name, terms, float(len(rows)), weight, centre, squares, log_variances)
    return output, grams, np.concatenate(projections.swapaxes(0, 1))
