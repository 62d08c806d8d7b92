"""Compiled array loops."""
