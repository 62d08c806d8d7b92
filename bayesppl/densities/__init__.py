"""Class-conditional densities: a small contract, its optional capabilities, and a package for each kind of family."""

from .base import Density, Options, Posterior, Statistics, SummarisedDensity
from .capabilities import (
    DiscreteForm,
    GaussianForm,
    HasLogPrior,
    HasModel,
    JoinsRows,
    ModelsLabel,
    RanksTypicality,
    Saveable,
    ScoresDraws,
    Simulates,
    SimulatesPrior,
    Summarised,
    identity_of,
    lacks,
    left_out_scores,
    parameter_count,
    parameters_of,
    point_parameters,
    replicate,
    require,
    require_density,
    trace_of,
    traces_to_judge,
)
from .families import (
    declared_parts,
    density_state,
    display_name,
    family,
    learned_posterior,
    picks_its_columns,
    posterior_from,
    require_refittable,
    require_supported,
    restored_density,
    restored_posterior,
    screened_out,
    shell_families,
    statistics_of,
    supplying,
    typed_columns,
    with_draws,
)
from .gaps import Gaps
from .nuts import checked_sample_kwargs
