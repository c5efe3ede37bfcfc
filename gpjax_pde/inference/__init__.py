"""Optimisation, sampling, diagnostics and prediction for any model on either solver."""
