"""A config and its table, ready to evaluate or to run."""

import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gpjax_pde import signs
from gpjax_pde.equations.signs import find_positive_coefficients
from gpjax_pde.errors import InputError, listed
from gpjax_pde.files import building
from gpjax_pde.files.config import build_config, read_config
from gpjax_pde.files.schema import Config, EquationsConfig
from gpjax_pde.files.tables import Table
from gpjax_pde.inference.collocation import Collocator
from gpjax_pde.inference.conflicts import PriorSources
from gpjax_pde.inference.devices import devices_named, using
from gpjax_pde.inference.fit import fit, planner_of, require_float64
from gpjax_pde.inference.hosts import once
from gpjax_pde.inference.journal import Journal
from gpjax_pde.inference.likelihoods import exact_solver, solver_for_ranges
from gpjax_pde.inference.monitor import Monitor
from gpjax_pde.inference.planning import Planner
from gpjax_pde.inference.reduction import dense_fits
from gpjax_pde.inference.signs import select_signed_coefficients
from gpjax_pde.limits import require_rows
from gpjax_pde.models.base import Model, Values, constant, family_of
from gpjax_pde.models.equations import Equations
from gpjax_pde.models.parameters import ParameterSpace, Vector, stack
from gpjax_pde.models.priors import Prior
from gpjax_pde.operators import Scalar
from gpjax_pde.precompilation import precompile_results
from gpjax_pde.process import Process, count_rows
from gpjax_pde.progress import monitor_for
from gpjax_pde.result import Result
from gpjax_pde.solvers.base import Solver
from gpjax_pde.solvers.dense import DenseSolver
from gpjax_pde.storing import open_store


def load(
    path: str | os.PathLike | Mapping[str, Any],
    *,
    data: str | os.PathLike | pd.DataFrame | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Experiment:
    """Read a config and the table that it points at.

    Args:
        path: The config file, or a mapping with its sections. A data path in a mapping is
            relative to the working directory.
        data: A table to fit in place of the config's, like `--data`, or a DataFrame.
        overrides: Values by dotted key, like `--set`: `{"inference.draws": 500}`.

    Raises:
        InputError: Naming the file, the line or key, and the remedy.
    """
    file, frame = building.table_argument(data)
    if isinstance(path, Mapping):
        source = Path("load")
        config = build_config(path, source, file, overrides)
    else:
        source = Path(path)
        config = read_config(source, file, overrides)
    table = None if frame is None else building.build_table(config, frame)
    return Experiment(config, source, table)


class Experiment:
    """A model, its priors and its data.

    Attributes:
        config: The config with every default filled in, the priors too.
        data: The observations of each measured output.
        parameters: The names of the free parameters.
    """

    def __init__(self, config: Config, source: Path, table: Table | None = None):
        self.source = source
        self.reading = Monitor()
        with self.reading.stage("reading"):
            self._prepare(config, building.build_table(config) if table is None else table)

    def _prepare(self, config: Config, table: Table) -> None:
        self.table, source = table, self.source
        self.data = self.table.data
        config = building.with_means(config, table)
        self.model = building.build_model(config, self.table, source)
        names = list(self.model.scales(self.data, {}))
        given = building.listed_entries(config, self.model, names, source)
        entries = self._completed(given)
        if isinstance(config, EquationsConfig):
            entries = self._prepare_equations(config, entries, given)
        fixed = [name for name, entry in entries.items() if isinstance(entry, float)]
        self._guesses = self.model.guesses(self.data, self._typical(given), fixed)
        self.config = config.model_copy(update={"parameters": entries})
        self.space = self._build_space({name: entries[name] for name in names})
        self.parameters = self.space.names
        self._listed = [name for name in self.parameters if name in given]
        if table.genes:
            curves = (len(table.genes) + 1) * len(table.replicates)
            require_rows(curves * config.predictions.grid, f"{source}: predictions.grid")

    def process(self, values: Values) -> Process:
        """Return the process at these values of every free parameter."""
        require_float64()
        return self._settled.process(self._named(values))

    def log_likelihood(self, values: Values) -> Scalar:
        """Return the exact log marginal likelihood; it works under `jit`, `grad` and `vmap`.

        With constraints it is that of the data given them, and the first call chooses their points.

        Args:
            values: Every free parameter, in natural units. A name without brackets takes an
                array, for the free ones that have no entry of their own, in their order.
        """
        self._require_gaussian()
        if not dense_fits(rows := count_rows(self.data)):
            raise InputError(
                f"The exact likelihood of {rows} rows needs {DenseSolver.memory(rows) / 1e9:.0f} "
                "GB. Use `reduced_log_likelihood(ranges)`, or `run()`."
            )
        process = self.process(values)
        return self._exact.log_likelihood(process)

    def reduced_log_likelihood(
        self, ranges: Mapping[str, tuple[float, float]]
    ) -> Callable[[Values], Scalar]:
        """Return an approximate `log_likelihood` that needs no matrix of all the rows.

        It is right to within 0.05 over the ranges, and is -inf outside them.

        Args:
            ranges: The lowest and highest value of every free parameter.
        """
        require_float64()
        self._require_gaussian()
        ranges = building.spread(ranges, self.parameters) | {
            name: ends
            for name, ends in ranges.items()
            if name not in map(family_of, self.parameters)
        }
        self._check_names(list(ranges))
        solver = solver_for_ranges(self._settled, self.space.fixed, self.data, ranges)

        def log_likelihood(values: Values) -> Scalar:
            value = solver.log_likelihood(self.process(values))
            free = stack(self._named(values), list(ranges))
            low, high = np.transpose(list(ranges.values()))
            return jnp.where(((low <= free) & (free <= high)).all(), value, -jnp.inf)

        return log_likelihood

    def run(
        self,
        *,
        progress: bool = False,
        out: str | os.PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> Result:
        """Fit the model as the config says.

        Args:
            progress: Whether to show progress bars on standard error.
            out: A folder for checkpoints and then the results. Without one, nothing is written
                until `Result.save`.
            resume: Whether to go on with the run in `out`, or extend it to more draws.
            overwrite: Whether another run there may be replaced, once this one is complete.

        Raises:
            InputError: If the fit is impossible, or `out` holds what would be lost.
            SavingError: If a file cannot be written.
        """
        self.devices()
        run = "run", self.config, self.source, [self.table]
        with open_store(out, *run, overwrite=overwrite, resume=resume) as store:
            result = self.fitted(progress, store.journal, will_save=out is not None)
            store.publish(result.write)
        return result

    def fitted(self, progress: bool, journal: Journal, *, will_save: bool = False) -> Result:
        """Return the fit, with its chains kept in `journal`."""
        precompile = functools.partial(precompile_results, self.config.predictions)
        monitor, devices = monitor_for(progress), self.devices()
        monitor.include(self.reading)
        exact = self.table.exact_rows and (
            f"{self.table.source}, {self.table.exact_rows}: the variance is zero, which can make "
            "the covariance singular. Give these rows a small positive variance."
        )
        collocation = getattr(self.config.model, "collocation", {})
        try:
            with using(devices):
                signed = self._select_signed(collocation, monitor, journal)
                sources = self._get_prior_sources()
                found = fit(
                    self.planner(signed),
                    monitor,
                    collocation,
                    journal,
                    sources,
                    precompile if will_save else None,
                )
        except InputError as error:
            raise InputError(f"{self.source}: {error}\n{exact}".strip()) from None
        unidentified = self.model.unidentified(self.data, self.parameters)
        if flat := [
            k for k, values in self.model.measurements(self.data).items() if constant(values)
        ]:
            unidentified.append(f"The values of {listed(flat)} never change. Check their rows.")
        verdict = dataclasses.replace(
            found.verdict,
            failures=found.verdict.failures + [exact] * bool(exact and found.verdict.failures),
            warnings=[*self.table.warnings, *unidentified, *found.verdict.warnings],
            notes=[*signs.describe_signed(signed), *found.verdict.notes],
        )
        entries = signs.apply_signed_priors(self.config.parameters, signed)
        config = self.config.model_copy(update={"parameters": entries})
        return Result(config, self.table, dataclasses.replace(found, verdict=verdict), monitor)

    def devices(self) -> tuple[Any, ...]:
        """Return this process's devices of the kind that the config asks for."""
        try:
            return devices_named(self.config.inference.device)
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None

    def planner(self, signed: Collection[str] = ()) -> Planner:
        """Return what chooses the solver and finds the modes, with signed priors for `signed`."""
        entries = signs.apply_signed_priors(self.config.parameters, signed)
        space = self._build_space(entries) if signed else self.space
        guesses = signs.add_negative_guesses(self._guesses, entries)
        return planner_of(self.model, space, self.data, guesses, self.config.inference)

    def _build_space(self, entries: Mapping[str, Any]) -> ParameterSpace:
        return ParameterSpace({k: building.as_setting(self.model, k, entries[k]) for k in entries})

    def _get_prior_sources(self) -> PriorSources:
        coefficients = self.model.coefficients
        unlisted = [k for k in self.parameters if k in coefficients and k not in self._listed]
        if isinstance(self.config, EquationsConfig):
            return PriorSources(self._listed, default=unlisted)
        return PriorSources(self._listed, preset=unlisted)

    def _select_signed(
        self, collocation: Mapping[str, int], monitor: Monitor, journal: Journal
    ) -> list[str]:
        """Return the coefficients whose default prior must allow negative values."""
        if not (self.data and (unlisted := self._get_prior_sources().default)):
            return []
        positive = find_positive_coefficients(building.system_of(self.config))
        if not (candidates := [name for name in unlisted if name not in positive]):
            return []

        def select_names() -> list[str]:
            with threadpool_limits(1), monitor.stage("search"):
                planner = self.planner(candidates)
                return once(lambda: select_signed_coefficients(planner, candidates, collocation))

        return signs.restore_or_select_names(journal, candidates, select_names)

    def _typical(self, entries: Mapping[str, Any]) -> dict[str, float]:
        settings = {k: building.as_setting(self.model, k, entry) for k, entry in entries.items()}
        return {k: v.typical() if isinstance(v, Prior) else v for k, v in settings.items()}

    def _completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: given[name] if name in given else building.default_entry(scale)
            for name, scale in self.model.scales(self.data, self._typical(given)).items()
        }

    def _prepare_equations(
        self, config: EquationsConfig, entries: dict[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Check the smoothness, scale the constraints, and without data choose the kernel."""
        model, typical = cast(Equations, self.model), self._typical(entries)
        building.require_smooth(model, typical, self.source)
        if not self.data:
            # Imported here, so that a fit to data never waits for SciPy's optimisers.
            from gpjax_pde.inference.forward import calibrate

            require_float64()
            entries = entries | calibrate(model, typical, given, config.model.jitter)
        if model.system.constraints:
            self.model = model.referred_to(self._typical(entries), config.model.jitter)
        return entries

    @functools.cached_property
    def _settled(self) -> Model:
        """The model, with the collocation points that a run begins with."""
        if not self.model.is_constrained:
            return self.model

        def settle() -> Model:
            with threadpool_limits(1):
                collocator = Collocator(self.planner(), cast(Any, self.config.model).collocation)
                return jax.device_get(collocator.settle().target.model)

        # The caller may be tracing, and another thread is outside that trace.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(settle).result()

    @functools.cached_property
    def _exact(self) -> Solver:
        return exact_solver(self.model, self.data, self._guesses[0])

    def _require_gaussian(self) -> None:
        if not self.model.gaussian:
            raise InputError(
                f"{self.source}: under Rocke-Durbin noise or the Michaelis-Menten response there "
                "is no closed-form marginal likelihood. Use `run()`: it samples the exact "
                'posterior, and with method = "map" or "mle" reports a Laplace approximation.'
            )

    def _named(self, values: Values) -> Vector:
        names: list[str] = []
        parts = []
        for key, value in values.items():
            members = [key]
            if key not in self.parameters:
                members = [
                    k for k in self.parameters if family_of(k) == key and k not in values
                ] or members
            if jnp.shape(value) not in ((), (len(members),)):
                raise InputError(
                    f"{key} has shape {jnp.shape(value)}. Give {len(members)} number(s)."
                )
            names += members
            parts.append(jnp.broadcast_to(jnp.asarray(value, float), len(members)))
        self._check_names(names)
        array = jnp.concatenate([*parts, self.space.fixed_values])
        return Vector([*names, *self.space.fixed_names], array)

    def _check_names(self, values: list[str]) -> None:
        if set(values) != (free := set(self.parameters)):
            raise InputError(
                f"Give exactly the free parameters: {listed(self.parameters, 20)}. Missing: "
                f"{[name for name in self.parameters if name not in values][:20]}. Fixed or "
                f"unknown: {[name for name in values if name not in free][:20]}."
            )
