"""Genes that one hidden factor drives (Davies and Husmeier, 2013; Gao et al., 2008)."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from gpjax_pde.errors import InputError, listed
from gpjax_pde.kernels import RBF
from gpjax_pde.models.base import Model, Scale, Values, family_of, magnitude
from gpjax_pde.models.parameters import stack
from gpjax_pde.process import Data, Multiplicative
from gpjax_pde.regulation import ACTIVITY, EXPRESSION, GENE, REPLICATE, TIME, Regulation


class Transcription(Model):
    """Eq. 1 for each gene, with a linear or a Michaelis-Menten response."""

    axes = ("t",)
    coefficients = ("basal",)
    lengthscales = ("lengthscale",)

    genes: tuple[str, ...] = eqx.field(static=True)
    replicates: tuple[str, ...] = eqx.field(static=True)
    start: float
    initial_activity: float | None = None
    saturating: bool = eqx.field(static=True, default=False)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (ACTIVITY, *self.genes)

    @property
    def equation(self) -> str:
        drive = "exp(f) / (gamma + exp(f))" if self.saturating else "f"
        return f"dx/dt = basal + sensitivity {drive} - decay x, for the hidden activity f"

    @property
    def rates(self) -> tuple[str, ...]:
        """The parameters of which each gene has its own."""
        return ("basal", "sensitivity", "decay", *["gamma"] * self.saturating)

    @property
    def gaussian(self) -> bool:
        return not (self.background or self.saturating)

    def process(self, values: Values) -> Regulation:
        rates = {rate: stack(values, [f"{rate}[{g}]" for g in self.genes]) for rate in self.rates}
        noise: Any = 1.0
        if levels := dict(self.noise):
            noise = stack(values, [levels.get(gene, self.noise[0][1]) for gene in self.genes])
            noise = jnp.where(np.array([gene in levels for gene in self.genes]), noise, 1.0)
        return Regulation(
            kernel=RBF(values["lengthscale"], values["amplitude"]),
            gamma=rates.pop("gamma", None),
            **rates,
            start=self.start,
            initial_activity=self.initial_activity,
            noise={EXPRESSION: noise},
            multiplicative=(
                Multiplicative(values["sigma_mu"], {EXPRESSION: values["c"]})
                if self.background
                else None
            ),
        )

    def measurements(self, data: Data) -> dict[str, np.ndarray]:
        return self._by_gene(data, data[EXPRESSION].values)

    def locate(self, output: str, points: np.ndarray, replicate: Any) -> tuple[str, np.ndarray]:
        if replicate is None and len(self.replicates) == 1:
            replicate = self.replicates[0]
        if str(replicate) not in self.replicates:
            raise InputError(
                f"Each replicate has its own activity, and `replicate` is {replicate!r}. "
                f"Use one of: {listed(self.replicates)}."
            )
        hidden = output == ACTIVITY
        if not hidden and points.min() < self.start:
            raise InputError(f"The genes begin at t = {self.start:g}. Ask for later times.")
        indices = self.replicates.index(str(replicate)), 0 if hidden else self.genes.index(output)
        located = np.column_stack([points, np.tile(indices, (len(points), 1))])
        return ACTIVITY if hidden else EXPRESSION, located

    def meshes(self, data: Data, count: int) -> dict[str, np.ndarray]:
        times = np.linspace(self.start, data[EXPRESSION].points[:, TIME].max(), count)

        def mesh(genes: int) -> np.ndarray:
            axes = np.meshgrid(range(genes), range(len(self.replicates)), times, indexing="ij")
            return np.stack(axes[::-1], axis=-1).reshape(-1, 3)

        return {ACTIVITY: mesh(1), EXPRESSION: mesh(len(self.genes))}

    def columns(self, output: str, points: np.ndarray) -> dict[str, Any]:
        names = np.array(self.genes if output == EXPRESSION else [output], object)
        return {
            "t": points[:, TIME],
            "replicate": np.array(self.replicates, object)[points[:, REPLICATE].astype(int)],
            "output": names[points[:, GENE].astype(int)],
        }

    def pinned(self, given: Mapping[str, Any]) -> dict[str, float]:
        fixed = [name for name, value in given.items() if isinstance(value, float)]
        scaled = self.saturating or "sensitivity" in map(family_of, fixed)
        return super().pinned(given) | ({} if scaled else {"amplitude": 1.0})

    def unidentified(self, data: Data, free: tuple[str, ...]) -> list[str]:
        warnings = []
        if not self.saturating and {"amplitude", *(f"sensitivity[{g}]" for g in self.genes)} <= {
            *free
        }:
            warnings.append(
                "The data determine only sensitivity times amplitude, so the priors alone divide "
                "it. Fix the amplitude, or one gene's sensitivity."
            )
        if few := [gene for gene, each in self.measurements(data).items() if len(each) < 3]:
            warnings.append(
                f"There are under three rows of {listed(few)}, too few to determine the rates. "
                "Remove any that is not a gene, such as a row of totals."
            )
        if "c" in free:
            warnings.append(
                "c and the basal rates both raise every value, and only the noise's growth with "
                "the level tells them apart. Fix c if you know the background."
            )
        return warnings

    def structural_scales(self, data: Data, known: Mapping[str, float]) -> dict[str, Scale]:
        values = self.measurements(data)
        times = self._by_gene(data, data[EXPRESSION].points[:, TIME] - self.start)
        window = max(each.max() for each in times.values())
        steps = max(2.0, float(np.median([len(np.unique(each)) - 1 for each in times.values()])))
        # Halfway, on a log scale, between what the sampling can resolve and what the window can.
        time = float(window / np.sqrt(steps))
        decay = {gene: known.get(f"decay[{gene}]", 1 / time) for gene in self.genes}
        level = {
            gene: each[times[gene] == times[gene].min()].mean() for gene, each in values.items()
        }
        drive = {
            gene: decay[gene] * magnitude(each - level[gene] if np.ptp(each) else each)
            for gene, each in values.items()
        }
        implied = [drive[g] / known[k] for g in self.genes if (k := f"sensitivity[{g}]") in known]
        amplitude = 1.0 if self.saturating or not implied else float(np.median(implied))
        amplitude = known.get("amplitude", amplitude)
        # Independent priors would together pin what the data determine least: all rates at once.
        common = 1.5
        rates: dict[str, dict[str, Scale]] = {rate: {} for rate in self.rates}
        for gene, each in values.items():
            size = decay[gene] * magnitude(each)
            rates["basal"][gene] = (
                # Such values are not amounts, but are centred or on a log scale.
                Scale(float(decay[gene] * level[gene]), 5 * size, signed=True)
                if level[gene] < 0 and (each < 0).mean() > 0.25
                else Scale(float(max(decay[gene] * level[gene], size / 10)), 2.0, common)
            )
            rates["sensitivity"][gene] = Scale(
                drive[gene] / (0.5 if self.saturating else amplitude), 2.0, common
            )
            rates["decay"][gene] = Scale(decay[gene], 1.0, common, freedom=8.0)
            if self.saturating:
                rates["gamma"][gene] = Scale(1.0, 1.0)
        spread = max(0.5, float(np.log(steps)) / 4)
        return {
            **{f"{k}[{gene}]": scale for k, each in rates.items() for gene, scale in each.items()},
            "amplitude": Scale(amplitude, 0.5 if self.saturating else 1.5),
            "lengthscale": Scale(known.get("lengthscale", time), spread),
        }

    def _by_gene(self, data: Data, column: np.ndarray) -> dict[str, np.ndarray]:
        gene = data[EXPRESSION].points[:, GENE].astype(int)
        parts = np.split(column[np.argsort(gene, kind="stable")], np.bincount(gene).cumsum()[:-1])
        return dict(zip(self.genes, parts, strict=True))
