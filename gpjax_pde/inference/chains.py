"""Sampling a plan's target: as many chains at once as fit, in the best coordinates."""

import dataclasses

import jax
import numpy as np

from gpjax_pde.inference import hosts
from gpjax_pde.inference.charts import GeneChart
from gpjax_pde.inference.devices import local_devices, memory
from gpjax_pde.inference.journal import Series
from gpjax_pde.inference.monitor import Monitor
from gpjax_pde.inference.planning import Plan, Planner, objective
from gpjax_pde.inference.sampling import sample
from gpjax_pde.inference.verdict import Records
from gpjax_pde.models.base import label_of
from gpjax_pde.solvers.dense import DenseSolver

_FREQUENCY_KEY = "coordinates.log_frequency"


def run_chains(plan: Plan, planner: Planner, monitor: Monitor, series: Series) -> Records:
    """Return the chains' positions and statistics."""
    # Hosts may round differently, so all take the first one's modes.
    settings, target, modes = planner.settings, plan.target, hosts.once(lambda: plan.modes)
    at_once = settings.chains
    if plan.target.solver.basis_size is None:
        rows = max(1, planner.rows + plan.target.model.constraint_rows)
        at_once = min(at_once, memory(free=True) // DenseSolver.memory(rows))
    with monitor.stage("sampling", settings.transitions) as report:
        facts = settings, target.space.names, target.solver.latent_size
        hosts.require_same(facts, objective(target)(plan.modes[0].position)[0])
        labels = [label_of(name) for name in target.space.names]
        rest = settings, at_once, report, labels, series
        if (chart := GeneChart.at(target, modes[0])) is None:
            return sample(target, objective(target), modes, *rest)
        chart = _restore_chart(chart, series)
        modes = [chart.mode(mode) for mode in modes]
        density = jax.device_put(chart, local_devices()[0])
        records = sample(density, chart.objective(objective(target)), modes, *rest)
        return chart.restore(records)


def _restore_chart(chart: GeneChart, series: Series) -> GeneChart:
    """Return the coordinates of the stored chains, if any, and have `series` store them.

    They depend on the mode, which another release or machine may find slightly differently.
    """
    parts = series.read()
    if parts and _FREQUENCY_KEY in parts[-1]:
        chart = dataclasses.replace(
            chart, log_frequency=np.float64(parts[-1][_FREQUENCY_KEY].item())
        )
    series.constants = {_FREQUENCY_KEY: np.asarray(chart.log_frequency)}
    return chart
