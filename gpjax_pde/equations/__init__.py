"""Equations as text: parsed, checked and sized without JAX, and never run as code."""
