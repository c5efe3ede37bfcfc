"""Fit differential equations to noisy data with Gaussian processes.

Names are imported on first use, so that the command line starts without JAX and a kernel comes
without pandas or matplotlib.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpjax_pde.arrays import from_arrays as from_arrays
    from gpjax_pde.errors import InputError as InputError
    from gpjax_pde.errors import SavingError as SavingError
    from gpjax_pde.experiment import Experiment as Experiment
    from gpjax_pde.experiment import load as load
    from gpjax_pde.kernels import RBF as RBF
    from gpjax_pde.kernels import Kernel as Kernel
    from gpjax_pde.kernels import Matern as Matern
    from gpjax_pde.kernels import Periodic as Periodic
    from gpjax_pde.kernels import apply_operators as apply_operators
    from gpjax_pde.noise import RockeDurbin as RockeDurbin
    from gpjax_pde.operators import Derivative as Derivative
    from gpjax_pde.operators import Identity as Identity
    from gpjax_pde.operators import Multiply as Multiply
    from gpjax_pde.operators import Operator as Operator
    from gpjax_pde.operators import Response as Response
    from gpjax_pde.operators import Shift as Shift
    from gpjax_pde.predictor import Predictor as Predictor
    from gpjax_pde.process import MultiOutputGP as MultiOutputGP
    from gpjax_pde.process import Observations as Observations
    from gpjax_pde.ranking import Ranking as Ranking
    from gpjax_pde.ranking import rank as rank
    from gpjax_pde.result import Result as Result
    from gpjax_pde.runs import open_run as open_run
    from gpjax_pde.scores import compare as compare
    from gpjax_pde.simulating import simulate as simulate
    from gpjax_pde.solvers.base import Unconditioned as Unconditioned
    from gpjax_pde.solvers.dense import DenseSolver as DenseSolver

_MODULES = {
    "DenseSolver": "solvers.dense",
    "Derivative": "operators",
    "Experiment": "experiment",
    "Identity": "operators",
    "InputError": "errors",
    "Kernel": "kernels",
    "Matern": "kernels",
    "MultiOutputGP": "process",
    "Multiply": "operators",
    "Observations": "process",
    "Operator": "operators",
    "Periodic": "kernels",
    "Predictor": "predictor",
    "RBF": "kernels",
    "Ranking": "ranking",
    "Response": "operators",
    "Result": "result",
    "RockeDurbin": "noise",
    "SavingError": "errors",
    "Shift": "operators",
    "Unconditioned": "solvers.base",
    "apply_operators": "kernels",
    "compare": "scores",
    "from_arrays": "arrays",
    "load": "experiment",
    "open_run": "runs",
    "rank": "ranking",
    "simulate": "simulating",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "interop":
        return importlib.import_module(f"{__name__}.interop")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
