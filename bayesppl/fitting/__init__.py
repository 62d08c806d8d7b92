"""Fits: training, diagnostics and the saved file."""
