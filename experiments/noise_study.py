"""Davies and Husmeier's Figure 1: `python experiments/noise_study.py CONFIG [--out DIR]`.

A signalling pathway drives three genes. Each arm measures them with one kind of noise and fits one
likelihood; all arms of a repeat share their random numbers. docs/papers.md has the results.
"""

import argparse
import itertools
from collections import Counter
from pathlib import Path
from threading import get_ident
from typing import Literal, Self

import jax
import numpy as np
import pandas as pd
import studies
from matplotlib.figure import Figure
from pydantic import Field, model_validator
from scipy.integrate import solve_ivp
from scipy.stats import norm

import gpjax_pde as gp
from gpjax_pde.cli import SOUND, exit_status
from gpjax_pde.files.config import read_toml, validate
from gpjax_pde.files.entries import Parameter, Positive
from gpjax_pde.files.results import write_csv
from gpjax_pde.files.schema import TranscriptionConfig
from gpjax_pde.files.simulation import Curves, solve_genes
from gpjax_pde.files.tables import Table
from gpjax_pde.files.writing import write_json
from gpjax_pde.inference import hosts, prediction
from gpjax_pde.inference.journal import Series
from gpjax_pde.inference.settings import GeneSettings, Section
from gpjax_pde.regulation import ACTIVITY, EXPRESSION
from gpjax_pde.report.style import COLOURS, save_figures, wrapped

END = 100.0
GRID = 51
RATES = ("basal", "sensitivity", "decay")
ARMS = {
    "A": "additive, same sigma",
    "V": "additive, same total variance",
    "M": "Rocke-Durbin, Gaussian fit",
    "R": "Rocke-Durbin, its own fit",
}
KEYS = ["counted", "sigma", "arm"]


class Design(Section):
    sigmas: list[Positive] = Field(min_length=1)
    repeats: int = Field(ge=1)
    values: int = Field(ge=2)
    counted: list[Literal["in_all", "per_gene"]] = Field(min_length=1)
    seed: int = Field(default=0, ge=0)
    basal: list[Positive] = Field(min_length=1)
    sensitivity: list[Positive]
    decay: list[Positive]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        genes = len(self.basal)
        if not genes == len(self.sensitivity) == len(self.decay):
            raise ValueError("give one `basal`, `sensitivity` and `decay` for each gene")
        if "in_all" in self.counted and (self.values % genes or self.values == genes):
            raise ValueError("counted in all, `values` must give each gene two or more, equally")
        return self


class Study(Section):
    study: Design
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    inference: GeneSettings = GeneSettings()


def pathway() -> Curves:
    """Return Rpp(t) of Vyshemirsky and Girolami's pathway, as the one replicate's activity."""
    k1, k2, k3, k4, V, Km = 0.07, 0.6, 0.05, 0.3, 0.017, 0.3

    def slopes(_: float, state: np.ndarray) -> list[float]:
        S, R, RS, Rpp = state
        binding, recovery = k2 * S * R - k3 * RS, V * Rpp / (Km + Rpp)
        return [-k1 * S - binding, recovery - binding, binding - k4 * RS, k4 * RS - recovery]

    solution = solve_ivp(slopes, (0, END), [1, 1, 0, 0], dense_output=True, rtol=1e-10, atol=1e-12)
    return lambda t: solution.sol(t)[3][..., None]


def measure(arm: str, true: np.ndarray, sigma: float, normals: np.ndarray) -> np.ndarray:
    """Return an arm's measurements of the true values."""
    noise = gp.RockeDurbin(sigma_mu=sigma, sigma_t=sigma)
    if arm in "MR":
        return noise.measure(true, *normals)
    total = np.mean(noise.variance(true)) * np.exp(sigma**2)
    return true + (sigma if arm == "A" else np.sqrt(float(total))) * normals[1]


def fit(study: Study, arm: str, times: np.ndarray, values: np.ndarray, seed: int) -> gp.Result:
    """Fit values by (time, gene), with one inferred noise level for all genes."""
    genes = tuple(f"x{at + 1}" for at in range(values.shape[1]))
    time, gene = np.indices(values.shape).reshape(2, -1)
    rows = gp.Observations(np.column_stack([times[time], 0 * time, gene]), values.ravel())
    config = TranscriptionConfig.model_validate(
        {
            "model": {"kind": "transcription", "initial_activity": 0.0},
            "data": {"path": "pathway"},
            "parameters": study.parameters,
            "noise": {"kind": "rocke_durbin" if arm == "R" else "gaussian", "shared": True},
            "inference": study.inference.model_dump() | {"seed": seed},
        }
    )
    table = Table({EXPRESSION: rows}, genes, "pathway", genes=genes, replicates=("1",))
    return gp.Experiment(config, Path("study"), table).run()


def errors_of(result: gp.Result, rates: dict, activity: Curves) -> pd.DataFrame:
    """Return a row for each profile's value on the grid and each free rate, beside the truth."""
    target, grid = result.fit.target, np.linspace(0, END, GRID)
    meshes = target.model.meshes(result.table.data, GRID)
    found = prediction.predict(target, prediction.thin(result.fit.positions, 100), meshes)
    true = {ACTIVITY: activity(grid), EXPRESSION: solve_genes(rates, activity, 0.0, grid).T}
    frames = [
        pd.DataFrame(
            {
                "quantity": target.model.columns(name, meshes[name])["output"],
                "true": true[name].ravel(),
                "error": mean - true[name].ravel(),
                "half_width": norm.ppf(0.95) * np.sqrt(variance),
            }
        )
        for name, (mean, variance) in found.items()
    ]
    logs = [
        {"quantity": rate, "true": value, "error": np.log(result.draws[name] / value).mean()}
        for rate in RATES
        for gene, value in zip(result.table.genes, rates[rate], strict=True)
        if (name := f"{rate}[{gene}]") in result.draws
    ]
    return pd.concat([*frames, pd.DataFrame(logs)], ignore_index=True)


def run(study: Study, series: Series) -> pd.DataFrame:
    """Return the errors of every fit."""
    design, activity = study.study, pathway()
    rates = {rate: np.array(getattr(design, rate)) for rate in RATES}
    compiles: Counter[int] = Counter()
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiles.update([get_ident()] * ("backend_compile" in event))
    )

    def errors_in(case: tuple) -> pd.DataFrame:
        (repeat, counted, (level, sigma), arm), before = case, compiles[get_ident()]
        count = design.values // (len(design.basal) if counted == "in_all" else 1)
        times = np.linspace(0, END, count)
        true = solve_genes(rates, activity, 0.0, times)[:, 0]
        random = np.random.default_rng([design.seed, repeat, count, level])
        values = measure(arm, true, sigma, random.normal(size=(2, *true.shape)))
        result = fit(study, arm, times, values, int(random.integers(2**31)))
        errors = errors_of(result, rates, activity)
        labels = {"counted": counted, "sigma": sigma, "arm": arm, "repeat": repeat}
        return errors.assign(**labels, sound=result.sound, compiles=compiles[get_ident()] - before)

    cases = list(
        itertools.product(range(design.repeats), design.counted, enumerate(design.sigmas), ARMS)
    )
    return studies.fit_all(errors_in, cases, series)


def summarise(errors: pd.DataFrame) -> pd.DataFrame:
    """Return each arm's median absolute errors, and its 90% bands at low and high expression."""
    is_gene = errors["quantity"].str.fullmatch(r"x\d+")
    kind = errors["quantity"].mask(is_gene, "genes").mask(errors["quantity"].isin(RATES), "rates")
    table = errors["error"].abs().groupby([*map(errors.get, KEYS), kind]).median().unstack()
    genes = errors[is_gene].eval("covered = abs(error) < half_width")
    low, high = genes["true"].quantile([1 / 3, 2 / 3])
    for name, part in (
        ("low", genes[genes["true"] <= low]),
        ("high", genes[genes["true"] >= high]),
    ):
        table[[f"coverage_{name}", f"half_width_{name}"]] = part.groupby(KEYS)[
            ["covered", "half_width"]
        ].mean()
    fits = errors.drop_duplicates([*KEYS, "repeat"])
    return table.assign(failed_diagnostics=(~fits["sound"]).groupby([*map(fits.get, KEYS)]).sum())


def box_plots(errors: pd.DataFrame) -> Figure:
    """Draw each quantity's errors for every sigma and arm, pooled over the repeats."""
    order = sorted(errors["quantity"].unique(), key=lambda name: (name in RATES, name == ACTIVITY))
    figure, axes = wrapped(len(order), columns=2, height=1.35)
    sigmas = errors["sigma"].unique()
    for panel, quantity in zip(axes, order, strict=True):
        own = errors[errors["quantity"] == quantity].groupby(["arm", "sigma"])["error"]
        panel.axhline(0, color="0.6", linewidth=0.5)
        for at, ((arm, label), colour) in enumerate(zip(ARMS.items(), COLOURS, strict=False)):
            panel.boxplot(
                [own.get_group((arm, sigma)) for sigma in sigmas],
                positions=np.arange(len(sigmas)) + 0.2 * (at - 1.5),
                widths=0.16,
                patch_artist=True,
                manage_ticks=False,
                label=label,
                boxprops={"facecolor": colour, "linewidth": 0.5},
                medianprops={"color": "black", "linewidth": 0.7},
                flierprops={"marker": ".", "markersize": 1.5, "mew": 0, "markerfacecolor": "0.4"},
                **dict.fromkeys(("whiskerprops", "capprops"), {"linewidth": 0.5}),  # noqa: RUF024
            )
        panel.set_xticks(range(len(sigmas)), map(str, sigmas))
        panel.set(xlabel="sigma", ylabel="error of the log" if quantity in RATES else "error")
        panel.set_title(quantity, pad=3)
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="upper center", ncols=4, borderaxespad=0
    )
    return figure


def conclude(study: Study, errors: pd.DataFrame, folder: Path) -> int:
    """Write the design, the errors, their summary and the figures."""
    write_json(folder / "study.json", study.model_dump())
    write_csv(folder / "errors.csv", errors)
    write_csv(folder / "summary.csv", (summary := summarise(errors)).reset_index())
    save_figures(folder, ((name, box_plots(part)) for name, part in errors.groupby("counted")))
    compiles = errors.drop_duplicates([*KEYS, "repeat"])["compiles"]
    print(summary.to_string(float_format="{:.3g}".format))
    print(f"{(compiles > 0).sum()} of {len(compiles)} fits compiled anything.")
    return SOUND


def conduct(arguments: argparse.Namespace) -> int:
    """Run the study that a config describes."""
    study = validate(Study, read_toml(arguments.config), arguments.config)

    def get_facts(exclude_defaults: bool) -> dict:
        return study.model_dump(exclude_defaults=exclude_defaults)

    with studies.folder_for(arguments, get_facts, "study.repeats") as (folder, series):
        errors = run(study, series)
        return hosts.once(lambda: conclude(study, errors, folder))


def main(argv: list[str] | None = None) -> int:
    """Run a study, and return the exit status."""
    parser = studies.parser("noise_study", "Measure the harm of the wrong noise model.")
    parser.add_argument("config", type=Path, help="a file like configs/studies/noise.toml")
    return exit_status(conduct, parser.parse_args(argv))


if __name__ == "__main__":
    raise SystemExit(main())
