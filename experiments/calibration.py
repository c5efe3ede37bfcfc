"""Simulation-based calibration: `python experiments/calibration.py CONFIG [--repeats 200]`.

Each repeat draws the parameters from their priors and a table from the model, and fits it. If the
posterior is right, the truth's rank among the draws is uniform. See docs/calibration.md.
"""

import argparse
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import studies
from matplotlib.figure import Figure
from scipy import stats

import gpjax_pde as gp
from gpjax_pde.arguments import add_config
from gpjax_pde.cli import NOT_TRUSTED, SOUND, exit_status
from gpjax_pde.errors import escape_control_characters
from gpjax_pde.files.config import parse_assignments
from gpjax_pde.files.results import config_text, write_csv
from gpjax_pde.files.writing import write_text
from gpjax_pde.inference import hosts
from gpjax_pde.inference.prediction import thin
from gpjax_pde.models.base import family_of
from gpjax_pde.models.parameters import ParameterSpace, Position, stack
from gpjax_pde.report.style import COLOURS, save_figures, wrapped
from gpjax_pde.simulating import measured_again
from gpjax_pde.storing import facts_of

DRAWS, BINS, LEVEL = 99, 10, 0.01
LIKELIHOOD = "log likelihood"
"""Ranked too, since a fit that ignored its data would have uniform ranks in every parameter."""
_PANELS = 40


class WithoutJacobian(ParameterSpace):
    """The planted fault: the priors' densities are not carried over to the fitted scale."""

    def log_prior(self, position: Position) -> jax.Array:
        def natural(free: jax.Array) -> jax.Array:
            return stack(self.constrain(free), self.names)

        slopes = jax.jvp(natural, (jnp.asarray(position),), (jnp.ones(len(position)),))[1]
        return super().log_prior(position) - jnp.log(slopes).sum()


def draw_truth(experiment: gp.Experiment, random: np.random.Generator) -> dict[str, float]:
    """Draw from the config's priors by SciPy, so as to share nothing with the fit's densities."""
    truth, entries = {}, experiment.config.parameters
    for name in experiment.parameters:
        entry: Any = entries[name]
        if entry.prior != "pooled":
            law = _law(entry, experiment.model.signed(name))
            truth[name] = float(law.rvs(random_state=random))
            continue
        if name not in truth:
            pool = _pool(name, entry)
            truth |= _pooled({k: v for k, v in entries.items() if _pool(k, v) == pool}, random)
    return truth


def _law(entry: Any, signed: bool) -> Any:
    match entry.prior:
        case "lognormal":
            return stats.lognorm(entry.sigma, scale=entry.median)
        case "sinh_normal":
            return stats.johnsonsu(0, 1 / entry.sigma, scale=entry.scale)
        case "normal":
            low = -np.inf if signed else -entry.mean / entry.sigma
            return stats.truncnorm(low, np.inf, entry.mean, entry.sigma)
        case "half_normal":
            return stats.halfnorm(scale=entry.sigma)
        case "gamma":
            return stats.gamma(entry.shape, scale=1 / entry.rate)
        case "inverse_gamma":
            return stats.invgamma(entry.shape, scale=entry.scale)
    return stats.uniform(entry.low, entry.high - entry.low)


def _pool(name: str, entry: Any) -> tuple:
    return family_of(name), getattr(entry, "common", None), getattr(entry, "freedom", None)


def _pooled(entries: Mapping[str, Any], random: np.random.Generator) -> dict[str, float]:
    """Independent scores; with `freedom`, widened together across the shared factor's direction."""
    first = next(iter(entries.values()))
    medians, sigmas = np.transpose([(each.median, each.sigma) for each in entries.values()])
    scores, shared = random.normal(size=len(sigmas)), first.common * random.normal()
    if first.freedom is not None:
        along = (scores @ sigmas**-1) / (sigmas**-2).sum() / sigmas
        scores = along + (scores - along) * np.sqrt(first.freedom / random.chisquare(first.freedom))
    return dict(zip(entries, medians * np.exp(shared + sigmas * scores), strict=True))


def ranks_in(frozen: gp.Experiment, seed: int, fault: bool, repeat: int) -> pd.DataFrame:
    """Simulate and fit once. Return each quantity's rank, and whether its interval holds it."""
    random = np.random.default_rng([seed, repeat])
    truth, (table_seed, fit_seed) = draw_truth(frozen, random), random.integers(2**31, size=2)
    settings = frozen.config.inference.model_copy(update={"seed": int(fit_seed)})
    config = frozen.config.model_copy(update={"inference": settings})
    try:
        table = measured_again(frozen, truth | frozen.space.fixed, int(table_seed))
        experiment = gp.Experiment(config, frozen.source, table)
        if fault:
            experiment.space = WithoutJacobian(frozen.space.priors | frozen.space.fixed)
        result = experiment.run()
    except gp.InputError as error:
        return _unranked(repeat, str(error))
    if not result.fit.settings.samples:
        return _unranked(repeat, " ".join(result.fit.verdict.failures))
    free = thin(result.fit.positions, DRAWS)[:, : len(truth)]
    logs = result.fit.target.log_likelihoods(np.vstack([frozen.space.position(truth), free]))
    draws, truth = result.draws | {LIKELIHOOD: logs[None, 1:]}, truth | {LIKELIHOOD: logs[0]}
    rows = [
        {
            "quantity": name,
            "truth": truth[name],
            # A uniform fraction makes the rank continuous, as the tests assume.
            "rank": ((thin(each, DRAWS) < truth[name]).sum() + random.uniform()) / (DRAWS + 1),
            "covered": int(0.05 <= np.mean(each < truth[name]) < 0.95),
        }
        for name, each in draws.items()
    ]
    return pd.DataFrame(rows).assign(
        repeat=repeat,
        solver=result.fit.solver["name"],
        outcome="sound" if result.sound else "failed diagnostics",
        reason=" ".join(result.fit.verdict.failures),
    )


def _unranked(repeat: int, reason: str) -> pd.DataFrame:
    """Such a repeat is chosen by its data alone, so the others' ranks stay uniform without it."""
    return pd.DataFrame([{"repeat": repeat, "outcome": "not sampled", "reason": reason}])


def summarise(ranks: pd.DataFrame) -> pd.DataFrame:
    """Return each quantity's coverage and p-values, and whether it passes at the family's level."""
    rows = [
        {
            "quantity": name,
            "repeats": len(own),
            "coverage_90": own["covered"].mean(),
            "p_kolmogorov": stats.kstest(own["rank"], "uniform").pvalue,
            "p_histogram": stats.chisquare(np.histogram(own["rank"], BINS, (0, 1))[0]).pvalue,
        }
        for name, own in ranks.groupby("quantity", sort=False)
    ]
    table = pd.DataFrame(rows)
    p = table[["p_kolmogorov", "p_histogram"]]
    return table.assign(uniform=p.min(axis=1) > LEVEL / p.size)


def histograms(ranks: pd.DataFrame) -> Figure:
    """Draw the ranks, over the band that holds 99% of a right posterior's bars."""
    groups = list(ranks.groupby("quantity", sort=False))[-_PANELS:]
    figure, axes = wrapped(len(groups), columns=4, height=0.8)
    for panel, (name, own) in zip(axes, groups, strict=True):
        panel.axhspan(*stats.binom.interval(0.99, len(own), 1 / BINS), color="0.88")
        panel.hist(own["rank"], BINS, range=(0, 1), color=COLOURS[0], rwidth=0.85)
        panel.set(xlabel="rank", xticks=[0, 0.5, 1])
        panel.set_title(name, pad=3)
    axes[0].set_ylabel("repeats")
    return figure


def conclude(frozen: gp.Experiment, ranks: pd.DataFrame, folder: Path) -> int:
    """Write the priors, the ranks, their summary and the figure, and return the exit status."""
    write_text(folder / "priors.toml", config_text(frozen.config))
    write_csv(folder / "ranks.csv", ranks)
    outcomes = ranks.drop_duplicates("repeat")["outcome"].value_counts()
    if "quantity" not in ranks:
        raise gp.InputError(f"No fit was sampled. The first: {ranks['reason'].iloc[0]}")
    write_csv(folder / "summary.csv", summary := summarise(ranks))
    save_figures(folder, (("ranks", histograms(each)) for each in [ranks]))
    formatters = {"quantity": escape_control_characters}
    print(summary.to_string(index=False, formatters=formatters, float_format="{:.3g}".format))
    print("Fits:", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    verdict = "uniform" if summary["uniform"].all() else "NOT uniform"
    print(f"The ranks are {verdict} at a family-wise level of {LEVEL:.0%}.")
    return SOUND if summary["uniform"].all() else NOT_TRUSTED


def calibrate(arguments: argparse.Namespace) -> int:
    """Freeze the priors, and run the repeats."""
    # Loading fills in every default prior, from the config's own table and not from a repeat's.
    frozen = gp.load(
        arguments.config, data=arguments.data, overrides=parse_assignments(arguments.set)
    )
    settings = frozen.config.inference
    if not (frozen.data and frozen.parameters and settings.samples):
        raise gp.InputError(
            f"{arguments.config}: calibration needs rows to simulate, a free parameter, and "
            '[inference] method = "nuts" or "hmc".'
        )
    if settings.chains * settings.draws < DRAWS or arguments.repeats < 1 or arguments.seed < 0:
        raise gp.InputError(f"Give {DRAWS} draws or more in all, a repeat, and a seed from 0.")
    design = {key: getattr(arguments, key) for key in ("repeats", "seed", "fault")}

    def get_facts(exclude_defaults: bool) -> dict[str, Any]:
        return facts_of(frozen.config, [frozen.table], exclude_defaults=exclude_defaults) | design

    with studies.folder_for(arguments, get_facts, "repeats") as (folder, series):
        each = functools.partial(ranks_in, frozen, arguments.seed, arguments.fault)
        ranks = studies.fit_all(each, range(arguments.repeats), series)
        return hosts.once(lambda: conclude(frozen, ranks, folder))


def main(argv: list[str] | None = None) -> int:
    """Return 0 if the ranks are uniform, and 3 if they are not."""
    parser = studies.parser("calibration", "Check a config's posterior by simulation.")
    add_config(parser)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fault", action="store_true", help="drop the priors' Jacobian")
    return exit_status(calibrate, parser.parse_args(argv))


if __name__ == "__main__":
    raise SystemExit(main())
