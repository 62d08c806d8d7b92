"""What the other packages may ask of a family: finding it by name, training it, and saving it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pandas as pd

from ..data import Column, Layout, Rows, Unusable, subject_identifier, unusable_columns
from ..errors import InputError, UnsupportedError, require_choice
from ..notices import Notice
from ..storage import State, import_submodules
from .base import FAMILIES, Density, Options, Posterior, Statistics, SummarisedDensity
from .latent_labels import LabelLearner

_supplied: ContextVar[list[Density]] = ContextVar("supplied")


def family(name: str) -> type[Density]:
    if name not in FAMILIES:
        import_submodules(__package__)
        require_choice("The family", name, sorted(FAMILIES))
    return FAMILIES[name]


def shell_families() -> list[str]:
    import_submodules(__package__)
    return sorted(name for name, kind in FAMILIES.items() if kind._in_the_shell)


def require_supported(density: Density, estimate: str, sampler: str) -> None:
    if estimate != "posterior" and estimate not in density._point_estimates:
        conjugate, declared = "conjugate families such as bp.Gaussian and bp.NaiveBayes", "functions under @bp.density"
        others = {"unbiased": conjugate, "map": declared}.get(estimate, f"{conjugate}, and {declared},")
        raise UnsupportedError(f'{density!r} has no {estimate!r} estimate; {others} do. Use estimate="posterior".')
    if sampler == "nuts" and estimate != "posterior":
        raise InputError(f'estimate={estimate!r} takes no draws, so sampler="nuts" does not apply. Drop one of them.')
    if sampler == "nuts" and not density._has_model:
        raise UnsupportedError(f'{density!r} is no single PyMC model, so NUTS cannot sample it. Use sampler="auto".')


def picks_its_columns(density: Density) -> bool:
    """Whether it is a user's own function, which uses only the columns that it reads."""
    return declared_parts([density]) == (density,)


def named_columns(density: Density) -> frozenset[str]:
    return density._named_columns()


def may_simulate(density: Density) -> bool:
    return density._may_simulate


def integrates_gaps(density: Density) -> bool:
    return density._integrates_gaps


def class_prior_doubts(density: Density) -> tuple[Notice, ...]:
    return density._class_prior_doubts()


def takes_sparse(density: Density) -> bool:
    return density._takes_sparse()


def screened_out(
    density: Density, frame: pd.DataFrame, target: pd.Series | None = None, *, grouped: bool = False
) -> dict[str, Unusable]:
    """The columns that are no evidence. Given the labels, and no groups, that includes an identifier of subjects."""
    if not density._screens_columns:
        return {}
    left_out = unusable_columns(frame, target)
    if target is None or grouped:
        return left_out
    subject = subject_identifier(frame, [name for name in frame.columns if name not in left_out], target)
    return left_out if subject is None else left_out | {subject: Unusable.SUBJECT}


def typed_columns(density: Density, frame: pd.DataFrame, target: pd.Series) -> tuple[Column, ...]:
    return density._columns(frame, target)


def learned_posterior(density: Density, rows: Rows, options: Options) -> Posterior:
    require_refittable(options)
    return density._posterior(rows, options)


def label_learner(density: Density, rows: Rows, options: Options) -> LabelLearner:
    require_refittable(options)
    return density._label_learner(rows, options)


def require_refittable(options: Options) -> None:
    if options.sampler == "given":
        raise UnsupportedError(
            "This fit's draws were made elsewhere, so it cannot be fitted again to other rows. Sample "
            "density.model(rows, target) and pass the new idata to bp.fit, or fit without idata."
        )


def with_draws(density: Density, idata: Any) -> Density:
    return density._with_draws(idata)


def statistics_of(density: SummarisedDensity, rows: Rows) -> Statistics:
    return density._statistics(rows)


def posterior_from(density: SummarisedDensity, statistics: Statistics, layout: Layout, options: Options) -> Posterior:
    return density._posterior_from(statistics, layout, options)


def restored_posterior(density: Density, state: State, rows: Rows, options: Options) -> Posterior:
    return density._restore(state, rows, options)


def declared_parts(densities: Iterable[Density]) -> tuple[Density, ...]:
    return tuple(part for density in densities for part in density._declared_parts())


def display_name(density: Any) -> str:
    """A family's name, or that of a declared density's function or of a classifier."""
    name = getattr(density, "name", "declared")
    return repr(density).removesuffix("()") if name in ("declared", "classifier") else name


def density_state(density: Density) -> State:
    return {"family": density.name, "settings": density._settings()}


def restored_density(saved: State) -> Density:
    if saved["family"] != "declared" and [one.name for one in _supplied.get([])[:1]] != [saved["family"]]:
        return family(saved["family"])._from_settings(saved["settings"])
    if not _supplied.get([]) or _supplied.get()[0].name != saved["family"]:
        function = saved["settings"]["function"]
        raise InputError(
            f"This fit uses the declared density {function!r}, and a saved file holds no code. Pass it again: "
            f"bp.load(path, density={function}), likewise to bp.load_policy, or --model FILE.py:{function} on the "
            "command line."
        )
    return _supplied.get().pop(0)


@contextmanager
def supplying(declared: tuple[Density, ...]) -> Iterator[None]:
    """Within this block, `restored_density` takes the user's own functions from `declared`, in order."""
    token = _supplied.set(list(declared))
    try:
        yield
    finally:
        _supplied.reset(token)
