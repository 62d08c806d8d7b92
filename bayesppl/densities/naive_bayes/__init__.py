"""Naive Bayes over mixed columns."""

from .family import NaiveBayes
