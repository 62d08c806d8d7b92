"""Deciding the rows of a Dask DataFrame. This needs the optional extra `dask`."""

import pickle
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import pandas as pd

from .data import TEXT, as_frame, find_column, is_prior_by_row
from .decisions import Rule
from .errors import InputError, import_extra
from .fitting import Fit
from .progress import silenced
from .wording import listed

__all__ = ["decide"]

_unpacking = threading.Lock()


def decide(
    fit: Fit,
    rule: Rule,
    frame: Any,
    *,
    class_prior: Any = None,
    without: Sequence[str] = (),
    keep: Sequence[str] = (),
    spread: bool = True,
    all_draws: bool = False,
    check_feed: bool = True,
) -> Any:
    """Decide each partition of a Dask DataFrame, with the result of deciding all rows in memory.

    Parameters
    ----------
    fit : Fit
        Of any family. Each worker process unpacks it, and compiles a declared density, once.
    rule : a rule, calibrated if it needs to be
    frame : Dask DataFrame
    class_prior : mapping or pandas DataFrame, optional
        A frame gives each row its own prior. It is matched by index, so the partitions' divisions must be known.
    keep : list of str
        Input columns to copy to the front of the result, such as an identifier.
    spread : bool
        False skips stability and regret, which score every row under many draws.
    without, all_draws, check_feed
        As for `Fit.predict`. Each partition is checked for a broken feed on its own, when it is computed.

    Returns
    -------
    Dask DataFrame
        Lazy, with the columns of `Decision.to_pandas`. Actions of mixed types, such as 0, 1 and "reject", become text.

    Raises
    ------
    InputError
        At once, if a column is absent or the rule does not suit the fit.
    """
    dataframe = import_extra("dask.dataframe", "dask", "bayesppl.distributed")
    if not isinstance(frame, dataframe.DataFrame):
        raise InputError(
            f"frame is a {type(frame).__name__}, not a Dask DataFrame. Use rule.decide(fit.predict(frame))."
        )
    if is_prior_by_row(class_prior) and not (isinstance(class_prior, pd.DataFrame) and frame.known_divisions):
        raise InputError(
            "A prior for each row must be a pandas frame, and is matched by index. Partitions often number their rows "
            "alike, so give the Dask frame an index with known divisions first: frame.set_index(...)."
        )
    scoring = {"class_prior": class_prior, "without": without, "all_draws": all_draws, "check_feed": check_feed}
    settings = (rule, scoring, [keep] if isinstance(keep, str) else list(keep), spread)
    # Deciding no rows gives the columns, and raises now what would otherwise fail in every task.
    meta = _decide(fit, frame._meta, *settings)
    packed = import_extra("dask", "dask", "bayesppl.distributed").delayed(pickle.dumps((fit, settings)), pure=True)
    return frame.map_partitions(_decide_partition, packed, meta=meta, enforce_metadata=False)


def _decide_partition(partition: pd.DataFrame, packed: bytes) -> pd.DataFrame:
    with _unpacking:
        fit, settings = _unpack(packed)
    with silenced():
        return _decide(fit, partition, *settings)


@lru_cache(maxsize=2)
def _unpack(packed: bytes) -> Any:
    """Kept between tasks, so that what the fit has compiled is kept too."""
    return pickle.loads(packed)


def _decide(
    fit: Fit, rows: pd.DataFrame, rule: Rule, scoring: dict[str, Any], keep: list[str], spread: bool
) -> pd.DataFrame:
    rows = as_frame(rows)
    decision = rule.decide(fit.predict(rows, **scoring))
    table = decision.to_pandas(spread=spread)
    if len(set(map(type, decision.actions))) > 1:  # A column of Parquet or of a database has one type.
        table["action"] = table["action"].astype(TEXT)
    names = [find_column(rows.columns, name, "column to keep") for name in keep]
    if clashing := [name for name in names if name in table]:
        raise InputError(f"The result has its own column {listed(clashing)}. Rename the one to keep.")
    return pd.concat([rows[names], table], axis="columns") if names else table
