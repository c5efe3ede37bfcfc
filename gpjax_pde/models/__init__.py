"""Equations as maps from named parameters to a process, and priors for those parameters."""
