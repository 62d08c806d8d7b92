"""Class-conditional densities: a small contract, then one family per module."""
