"""Parzen windows: a kernel on every training row."""

from .family import Parzen

__all__ = ["Parzen"]
