"""What the data did not teach: which of several modes, parameters at their priors, mere ratios."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from gpjax_pde.errors import listed
from gpjax_pde.inference.modes import Mode
from gpjax_pde.models.parameters import ParameterSpace

_AS_WIDE, _AS_NEAR, _TIED, _UNLEARNT = 0.8, 0.35, 0.95, 0.4
_APART = 3.0


def notes_on(space: ParameterSpace, draws: np.ndarray | None, modes: list[Mode]) -> list[str]:
    """Return notes on a posterior with these unconstrained draws, or on its best mode alone."""
    free = len(space.names)
    centre, covariance = modes[0].position[:free], modes[0].covariance[:free, :free]
    if draws is None:
        return unlearnt(space, centre, covariance)
    gaps = np.max([abs(m.position[:free] - centre) * m.converged for m in modes], axis=0)
    apart = np.array(space.names, object)[gaps > _APART * np.sqrt(np.diag(covariance))].tolist()
    if not apart:
        return unlearnt(space, draws.mean(0), np.atleast_2d(np.cov(draws.T)))
    note = (
        f"The posterior has separate modes, which differ in {listed(apart)}. Their means may lie "
        "between the modes, so look at the densities. A narrower prior chooses one."
    )
    # The draws of two modes together would look like a ridge between them.
    return [note, *unlearnt(space, centre, covariance)]


def find_prior_dominated(
    space: ParameterSpace, centre: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return a mask of the parameters whose posterior moments are close to their prior's."""
    means, sds = np.reshape([prior.moments() for prior in space.priors.values()], (-1, 2)).T
    is_wide = np.sqrt(np.diag(covariance)) > _AS_WIDE * sds
    return is_wide & (abs(centre - means) < _AS_NEAR * sds)


def unlearnt(space: ParameterSpace, centre: np.ndarray, covariance: np.ndarray) -> list[str]:
    """Return notes on a posterior with these moments, on the unconstrained scale."""
    names, priors = np.array(space.names, object), list(space.priors.values())
    sds = np.array([prior.moments()[1] for prior in priors])
    relative = covariance / np.outer(sds, sds)
    widths = np.sqrt(np.diag(relative)).clip(min=1e-150)
    correlation = relative / np.outer(widths, widths)
    count, groups = connected_components(abs(correlation) > _TIED)
    notes, loose = [], find_prior_dominated(space, centre, covariance)
    for members in (np.flatnonzero(groups == group) for group in range(count)):
        variances, directions = np.linalg.eigh(relative[np.ix_(members, members)])
        if len(members) > 1 and variances[-1] > _UNLEARNT:
            loose[members] = False
            slopes = directions[:, -1] * sds[members]
            logarithmic = all(priors[at].logarithmic for at in members)
            notes.append(
                f"The data determine only {_relation(slopes / slopes[0], logarithmic)} of "
                f"{listed(names[members].tolist())}; their separate values come from the priors. "
                "Fix one of them."
            )
    if loose.any():
        notes.append(
            f"The posterior of {listed(names[loose].tolist())} is just its prior: the data say "
            "nothing more. Fix it, or add data that depend on it."
        )
    return notes


def _relation(slopes: np.ndarray, logarithmic: bool) -> str:
    if logarithmic and np.allclose(slopes, 1, atol=0.2):
        return "the ratio" if len(slopes) == 2 else "the ratios"
    if logarithmic and np.allclose(abs(slopes), 1, atol=0.2):
        return "the product" if len(slopes) == 2 else "ratios and products"
    return "a combination, such as a ratio,"
