"""The mean and the log density of each kind of conjugate belief, read from a factor's saved fields."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy  # It loads scipy.stats, which is slow to import, only once that is used.
from scipy import special

from ...numerics import log_of
from ...storage import state_of
from .factor import Factor, Theta


def point_parameters_of(factor: Factor) -> Theta:
    """The public parameters as one draw: the plug-in estimate, or else the mean."""
    held = state_of(factor)
    match factor.name:
        case "count":
            return {"rate": (held["events"] / held["exposure"])[None]}
        case "levels":
            return {"p": np.concatenate(factor.level_probabilities(None), axis=-1)}
        case "multinomial":
            return {"word_p": (held["concentration"] / held["concentration"].sum(axis=1, keepdims=True))[None]}
        case "correlated":
            mu, covariance = factor.gaussians(None)
            return {"mu": mu, "covariance": covariance if len(held["scale"]) > 1 else covariance[:, 0]}
    scale, dof = held["scale"], held["dof"]
    # E[σ] = √(scale / 2) · Γ((ν − 1) / 2) / Γ(ν / 2), which is infinite up to ν = 1.
    mean = np.where(dof > 1, np.sqrt(scale / 2) * special.poch(dof / 2, -0.5), np.inf)
    return factor.published(
        {"mu": held["mean"][None], "sigma": (np.sqrt(scale / dof) if factor.plug_in else mean)[None]}
    )


def log_prior_of(prior: Factor, theta: Theta) -> np.ndarray:
    """Over draws. It is the density of the rates, the probabilities, or the means and the (co)variances."""
    held, n_draws = state_of(prior), len(next(iter(theta.values())))

    def total(*terms: Any) -> np.ndarray:
        return sum((np.reshape(term, (n_draws, -1)).sum(axis=1) for term in terms), np.zeros(n_draws))

    match prior.name:
        case "count":
            return total(scipy.stats.gamma.logpdf(theta["rate"], held["events"], scale=1 / held["exposure"]))
        case "levels" | "multinomial":
            alpha = held["concentration"]
            sizes = held.get("sizes", np.array(alpha.shape[1:]))
            return log_dirichlet_density(theta["log_p"], alpha, np.add.reduceat(alpha, sizes.cumsum() - sizes, axis=1))
        case "correlated":
            # The precision is WᵀW. Each group's covariance is inverse Wishart, and μ | Σ ~ N(mean, Σ / count).
            whitener, dof, count, width = theta["whitener"], held["dof"], held["mean_count"], len(prior.columns)
            log_det = 2 * log_of(np.abs(np.einsum("...ii->...i", whitener))).sum(axis=-1)
            trace = ((whitener @ held["scale"]) * whitener).sum(axis=(-2, -1))
            constant = dof / 2 * np.linalg.slogdet(held["scale"] / 2).logabsdet - special.multigammaln(dof / 2, width)
            white = np.matvec(whitener, (theta["mu"] - held["mean"]) * np.sqrt(count))
            of_mean = (scipy.stats.norm.logpdf(white) + np.log(count) / 2).sum(axis=-1) + log_det / 2
            return total(constant + (dof + width + 1) / 2 * log_det - trace / 2, of_mean)
    sigma = theta["sigma"]
    of_mean = scipy.stats.norm.logpdf(theta["mu"], held["mean"], sigma / np.sqrt(held["mean_count"]))
    return total(scipy.stats.invgamma.logpdf(sigma**2, held["dof"] / 2, scale=held["scale"] / 2), of_mean)


def raised_prior(prior: Factor, power: float) -> Factor:
    """The prior that is worth `power` times as many rows, which is its power relative to one that is worth none."""
    held = state_of(prior)
    counts = held.keys() & {"events", "exposure", "concentration", "mean_count", "scale", "dof"}
    raised = {name: power * held[name] for name in counts}
    if prior.name == "correlated":  # An inverse Wishart is proper only above d − 1, so its rows count from there.
        raised["dof"] += (1 - power) * (len(prior.columns) - 1)
    return replace(prior, **raised)


def log_dirichlet_density(log_p: np.ndarray, alpha: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Of several Dirichlets together, over the draws on the first axis. `sums` holds each one's total of `alpha`."""
    constant = special.gammaln(sums).sum() - special.gammaln(alpha).sum()
    return constant + ((alpha - 1) * np.where(alpha == 1, 0.0, log_p)).reshape(len(log_p), -1).sum(axis=1)
