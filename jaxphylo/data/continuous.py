"""A continuous trait as each tip's value and standard error."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Continuous:
    name: str
    values: NDArray  # (tips,) NaN where missing
    error: NDArray  # (tips,) known standard errors
    estimate_error: bool

    @property
    def span(self) -> tuple[float, float]:
        return float(np.nanmin(self.values)), float(np.nanmax(self.values))

    def census(self) -> str:
        """The range and the number of tips, in one line."""
        (low, high), missing = self.span, int(np.isnan(self.values).sum())
        found = f"{self.name}: {low:.6g} to {high:.6g} ({len(self.values) - missing:,} tips)"
        return found + (f"; {missing:,} missing" if missing else "")


def species_means(specimens: Sequence[Sequence[float]]) -> tuple[NDArray, NDArray]:
    """Each tip's mean, and its standard error from the variance within species, pooled over all of them."""
    counts = np.array([len(group) for group in specimens])
    means = np.array([group[0] if group else np.nan for group in specimens])
    squares = 0.0
    for tip in np.flatnonzero(counts > 1).tolist():
        offsets = np.array(specimens[tip]) - means[tip]  # so that copies of one value give it back exactly
        means[tip] += offsets.mean()
        squares += offsets.var() * len(offsets)
    freedom = (counts[counts > 0] - 1).sum()
    return means, np.sqrt(squares / max(freedom, 1) / np.maximum(counts, 1))
