"""Sampling a PyMC model and compiling its per-row log density: the only part that rewrites graphs."""
