"""The published specs that `probe compare --against` can meet. All their agents ran the same goals."""

from functools import cache
from pathlib import Path

import pandas as pd

PATH = Path(__file__).with_suffix(".csv")
GOALS = "spread:12"


@cache
def agents() -> pd.DataFrame:
    """With `spec`, `activation` and the score `auc`. Those that collapsed count, as a user's own do."""
    return pd.read_csv(PATH)
