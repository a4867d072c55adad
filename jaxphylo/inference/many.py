"""The results of many fits of one model."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxphylo.errors import require_level
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.journal import Record
from jaxphylo.text import paragraphs, table_text


def record(fit: Estimate) -> Record:
    """`runaway` has the direction of each estimate that only the search's own limit stopped."""
    runaway = {}
    for parameter in fit.model.parameters:
        sign = {"lower": -1, "upper": 1}.get(fit.at_bounds.get(fit.constraints.leader(parameter.name), ""))
        if sign and np.isinf(fit.constraints.end(parameter, sign)):
            runaway[parameter.name] = sign
    return {"loglik": fit.loglik, "converged": fit.converged, "params": fit.params, "runaway": runaway}


def central(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """For each column, the median and the ends of the central share `level`."""
    tail = (1 - require_level(level)) / 2
    return draws.quantile([0.5, tail, 1 - tail]).set_axis(["median", "lower", "upper"]).T


@dataclass(frozen=True, repr=False)
class ManyFits:
    records: list[Record]
    names: tuple[str, ...]
    unit: str  # what each fit is of

    @property
    def table(self) -> pd.DataFrame:
        """One row per job: loglik, converged, the parameters, and `failure`."""
        rows = [{**one, "error": None, **one.get("params", {}), "failure": one.get("error")} for one in self.records]
        return pd.DataFrame(rows, columns=["loglik", "converged", *self.names, "failure"]).rename_axis(self.unit)

    @property
    def failures(self) -> pd.Series:
        return self.table["failure"].dropna()

    @property
    def params(self) -> pd.DataFrame:
        table = self.table
        return table.loc[table["failure"].isna(), list(self.names)].astype(float)

    @property
    def notes(self) -> list[str]:
        """Those of the fits, each once."""
        counts, total = Counter(note for one in self.records for note in one.get("notes", [])), len(self.records)
        return [note + f" ({count} of {total} fits)" * (count < total) for note, count in counts.most_common()]

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """The median and the percentile interval of each parameter: infinite where the estimates run away."""
        signs = [[one.get("runaway", {}).get(name, 0) for name in self.names] for one in self.records]
        params = self.params
        away = central(pd.DataFrame(signs, columns=params.columns, dtype=float).loc[params.index], level)
        return central(params, level).mask(away > 0, np.inf).mask(away < 0, -np.inf)

    def _tables(self) -> dict[str, Any]:
        return {"Medians and 95% percentile intervals": self.intervals()}

    def __repr__(self) -> str:
        unconverged = sum(one.get("converged") is False for one in self.records)
        first = f" First failure: {self.failures.iloc[0]}" if len(self.failures) else ""
        counts = (
            f"{len(self.records)} fits, of which {len(self.failures)} failed and {unconverged} did not converge.{first}"
        )
        tables = [f"{title}:\n{table_text(table)}" for title, table in self._tables().items()]
        return "\n".join([counts, "\n\n".join(tables), *paragraphs(self.notes, "- ")])
