"""pandas' internals: making a frame whose columns need no checking or copying."""

from typing import Any

import numpy as np
import pandas as pd


def frame_of_blocks(blocks: list[tuple[Any, np.ndarray]], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    """Each block is an extension array or a (column, row) array, with the positions of its columns."""
    try:
        from pandas.api.internals import create_dataframe_from_blocks
    except ImportError:  # Before pandas 3.
        cells = {
            at: own
            for block, places in blocks
            for at, own in zip(places, [block] if block.ndim == 1 else block, strict=True)
        }
        return pd.DataFrame({name: cells[at] for at, name in enumerate(columns)}, index)
    return create_dataframe_from_blocks(blocks, index, columns)
