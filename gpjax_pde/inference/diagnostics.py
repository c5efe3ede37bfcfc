"""Summaries of the draws, and the verdict on whether to trust them."""

from collections.abc import Mapping
from concurrent.futures import Future

import jax
import numpy as np
from blackjax import diagnostics
from jaxtyping import Array, Float

from gpjax_pde.compiling import jit_unoptimized
from gpjax_pde.errors import listed
from gpjax_pde.inference.parallel import start_in_background
from gpjax_pde.inference.settings import Settings
from gpjax_pde.inference.transitions import MAX_DOUBLINGS
from gpjax_pde.inference.verdict import Records, Summaries, Verdict, on_true_gradient

_AT_ONCE = 8


def compile_ahead(settings: Settings) -> Future:
    """Compile the diagnostics in another thread, while the search leaves a core idle."""
    shape = (settings.chains, settings.draws, _AT_ONCE)
    return start_in_background(lambda: _convergence(np.zeros(shape)))


def summarise(draws: Mapping[str, Float[np.ndarray, "chain draw"]]) -> Summaries:
    """Return each parameter's moments and quantiles, and its rank-normalised diagnostics."""
    stacked = np.stack(list(draws.values()), axis=-1)
    flat = np.concatenate(stacked)
    # In batches of one size, so that the compiled code does not depend on the model.
    firsts = range(0, len(draws), _AT_ONCE)
    batches = [_convergence(stacked.take(range(k, k + _AT_ONCE), -1, mode="wrap")) for k in firsts]
    columns = {
        "mean": flat.mean(0),
        "sd": flat.std(0, ddof=1),
        **dict(zip(("q05", "q50", "q95"), np.quantile(flat, (0.05, 0.5, 0.95), 0), strict=True)),
        **jax.tree.map(lambda *each: np.concatenate(each), *batches),
    }
    return {
        name: {key: float(np.ravel(column)[at]) for key, column in columns.items()}
        for at, name in enumerate(draws)
    }


def summarise_with_latent(
    draws: Mapping[str, np.ndarray], latent: Float[np.ndarray, "chain draw k"]
) -> tuple[Summaries, Summaries]:
    """Return `summarise(draws)`, and one row with the worst diagnostics of any latent number."""
    rows = summarise({**draws, **{f"[{at}]": latent[..., at] for at in range(latent.shape[-1])}})
    summaries = {name: rows.pop(name) for name in draws}
    pick = {"r_hat": np.max, "ess_bulk": np.min, "ess_tail": np.min}
    if not rows:
        return summaries, {}
    worst = {key: float(most([row[key] for row in rows.values()])) for key, most in pick.items()}
    return summaries, {"the hidden field": worst}


@jit_unoptimized
def _convergence(draws: Float[Array, "chain draw parameter"]) -> dict[str, Array]:
    return {
        "ess_bulk": diagnostics.ess_bulk(draws),
        "ess_tail": diagnostics.ess_tail(draws),
        "r_hat": diagnostics.rhat(draws),
    }


def judge_draws(
    summaries: Summaries, statistics: Records, settings: Settings, modes: int
) -> Verdict:
    """Fail on R-hat over 1.02, an ESS under 200 or over 1% divergences; warn of lesser doubts."""
    verdict = Verdict()

    def note(failed: bool, message: str) -> None:
        (verdict.failures if failed else verdict.warnings).append(message)

    # NaN, from a chain that never moved, must count as the worst value.
    r_hat = {name: np.nan_to_num(row["r_hat"], nan=np.inf) for name, row in summaries.items()}
    if (worst := float(max(r_hat.values()))) > 1.01:
        remedy = "Raise [inference] warmup and draws, or give these parameters narrower priors."
        if modes > 1:
            remedy = f"The posterior has {modes} separate modes; choose one with narrower priors."
        names = listed([name for name, value in r_hat.items() if value > 1.01])
        note(worst > 1.02, f"The chains disagree on {names} (R-hat up to {worst:.3f}). {remedy}")
    ess = {
        name: np.nan_to_num([row["ess_bulk"], row["ess_tail"]]).min()
        for name, row in summaries.items()
    }
    if (fewest := min(ess.values())) < 400:
        names = listed([name for name, value in ess.items() if value < 400])
        note(
            fewest < 200,
            f"There are too few effective samples of {names} (as few as {fewest:.0f}; aim for "
            f"400). Raise [inference] draws from {settings.draws}.",
        )
    exact = on_true_gradient(statistics)
    if (diverging := statistics["diverging"][exact]).any():
        remedy = "Narrow the priors."
        if settings.target_acceptance < 0.99:
            remedy = (
                f"Raise [inference] target_acceptance from {settings.target_acceptance} towards "
                "0.99, or narrow the priors."
            )
        note(
            diverging.mean() > 0.01,
            f"{diverging.sum()} of {diverging.size} transitions diverged, so part of the posterior "
            f"may be missed. {remedy}",
        )
    if (longest := (statistics["n_steps"][exact] >= 2**MAX_DOUBLINGS - 1).mean()) > 0.01:
        verdict.warnings.append(
            f"{longest:.0%} of the trajectories were cut short, as happens when the data fix only "
            "a combination of parameters. Fix one of them, or narrow its prior."
        )
    if settings.chains == 1:
        verdict.warnings.append(
            "With one chain, R-hat only compares its two halves. Set [inference] chains = 4."
        )
    return verdict
