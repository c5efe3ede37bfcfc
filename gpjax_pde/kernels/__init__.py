"""Covariance functions, and what linear operators make of them."""

from gpjax_pde.kernels.base import Kernel as Kernel
from gpjax_pde.kernels.base import KernelFunction as KernelFunction
from gpjax_pde.kernels.base import Points as Points
from gpjax_pde.kernels.base import apply_operators as apply_operators
from gpjax_pde.kernels.base import as_kernel as as_kernel
from gpjax_pde.kernels.stationary import RBF as RBF
from gpjax_pde.kernels.stationary import Matern as Matern
from gpjax_pde.kernels.stationary import Periodic as Periodic
