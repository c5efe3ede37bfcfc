"""What a posterior can be asked, whether it is fresh or read from a run's folder."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, PRNGKeyArray

from gpjax_pde.errors import InputError
from gpjax_pde.files.rows import located
from gpjax_pde.files.schema import Config
from gpjax_pde.files.tables import Table
from gpjax_pde.inference import prediction
from gpjax_pde.inference.held_out import Checked, hold_out
from gpjax_pde.inference.residuals import require_equations_hold
from gpjax_pde.inference.target import Target


class Predictor:
    """A fitted model. `open_run` returns one, and a `Result` is one.

    Attributes:
        draws: Each free parameter's draws, with shape (chain, draw); (1, 1) for an estimate.
    """

    def __init__(
        self,
        config: Config,
        table: Table,
        target: Target,
        positions: np.ndarray,
        draws: dict[str, np.ndarray],
    ):
        self.config, self.table, self.model, self.draws = config, table, target.model, draws
        self._target, self._positions = target, positions

    def predict(
        self, output: str, points: ArrayLike, *, draws: int | None = 200, replicate: Any = None
    ) -> prediction.Prediction:
        """Return the posterior mean and variance of any output, anywhere, without noise.

        Args:
            output: The output's name; it need not have been measured.
            points: Shape (m, axes).
            draws: How many evenly spaced posterior draws to average over; None for all.
            replicate: Which replicate, if the table has several.

        Raises:
            InputError: If a point is so far outside the domain that the constraints do not hold.
        """
        name, at = self.model.find(output, points, replicate)
        self._require_in_domain({name: at})
        return prediction.predict(self._target, self._thinned(draws), {name: at})[name]

    def sample(
        self,
        key: PRNGKeyArray,
        points: Mapping[str, ArrayLike],
        draws: int = 1,
        *,
        replicate: Any = None,
    ) -> dict[str, np.ndarray]:
        """Draw outputs jointly from the posterior, each at its own points, without noise.

        Returns:
            For each output in `points`, an array of shape (draws, its points).
        """
        positions = prediction.thin(self._positions, None)
        # Several outputs, such as all the genes, may be one output of the process.
        merged: dict[str, np.ndarray] = {}
        places = {}
        for output, P in points.items():
            name, at = self.model.find(output, P, replicate)
            merged[name] = np.concatenate([merged.get(name, at[:0]), at])
            places[output] = name, slice(len(merged[name]) - len(at), len(merged[name]))
        self._require_in_domain(merged)
        found = prediction.draw(self._target, positions, merged, key, draws)
        return {output: found[name][:, part] for output, (name, part) in places.items()}

    def predict_table(self, points: pd.DataFrame, *, draws: int | None = 200) -> pd.DataFrame:
        """Return `mean` and `sd` for each row of axes, without noise.

        Without a column `output`, or for genes `replicate`, every one is predicted at each row.
        """
        rows, at, places = located(self.model, points)
        self._require_in_domain(at)
        found = prediction.predict(self._target, self._thinned(draws), at)
        mean, variance = np.concatenate(list(found.values()), axis=1)[:, places]
        return rows.assign(mean=mean, sd=np.sqrt(variance))

    def leave_one_out(self) -> pd.DataFrame:
        """Return each row beside its prediction from all the others, as in loo.csv."""
        if not self.table.data:
            raise InputError("This run has no data, so there is nothing to leave out.")
        frames = [
            pd.DataFrame(self.model.columns(name, each.rows.points)).assign(
                value=each.rows.values,
                mean=each.rows.values - each.prediction.error,
                sd=np.sqrt(each.prediction.variance),
                residual=each.residuals,
                log_density=each.prediction.log_density,
                weight=each.weight,
                pareto_k=each.pareto_k,
                loo_status=each.status,
            )
            for name, each in self._checked.items()
        ]
        rows = pd.concat(frames)
        labels = [name for name in ("output", "replicate") if name in rows]
        return rows.sort_values([*labels, *self.model.axes], ignore_index=True)

    @functools.cached_property
    def _checked(self) -> dict[str, Checked]:
        if not self.table.data:
            return {}
        return hold_out(
            self._target, self.table.data, self._positions, self.config.predictions.draws
        )

    def _require_in_domain(self, points: Mapping[str, np.ndarray]) -> None:
        if self.model.is_constrained:
            position = self._thinned(1)[0]
            require_equations_hold(self._target, position, np.concatenate([*points.values()]))

    def _thinned(self, draws: int | None) -> np.ndarray:
        if draws is not None and draws < 1:
            raise InputError(f"`draws` is {draws}. Give 1 or more, or None for all.")
        return prediction.thin(self._positions, draws)
