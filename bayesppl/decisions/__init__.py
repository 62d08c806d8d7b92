"""Losses, rules and decisions. This part knows predictions, never a density."""
