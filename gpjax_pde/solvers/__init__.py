"""Likelihoods and conditionals of a multi-output GP: exact, or in a reduced basis."""
