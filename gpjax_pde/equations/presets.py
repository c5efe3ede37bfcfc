"""Protein that is made from mRNA, diffuses and decays (Niu et al., 2016)."""

from gpjax_pde.equations.system import System, parse_system

_PRODUCTION = "-D * diff(y, x, 2) + alpha * diff(y, t) + beta * y"


def reaction_diffusion(delayed: bool = False) -> System:
    """Return eq. 1, for protein y with an RBF prior. A delay makes the mRNA act later."""
    mrna = f"shift({_PRODUCTION}, t, delay)" if delayed else _PRODUCTION
    return parse_system(["x", "t"], ["y"], "rbf", {"protein": "y", "mRNA": mrna})
