"""Conjugate factors, and the posterior that is their product: what `Gaussian` and `NaiveBayes` are made of."""
