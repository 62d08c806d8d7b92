"""`Stack`, and `Auto` with its members."""

from .auto import Auto
from .stack import Stack
