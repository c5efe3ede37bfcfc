"""`jax.jit` for programs that take longer to optimise than to run."""

import functools

import jax

jit_unoptimized = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
"""Skips LLVM's optimisation passes. The function cannot be called while another is being traced."""
