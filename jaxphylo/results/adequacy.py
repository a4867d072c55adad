"""Whether the data look like simulations from the model that was fitted to them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxphylo.errors import InputError, require_count
from jaxphylo.histories.patterns import clear_states, patterns
from jaxphylo.histories.simulation import simulate
from jaxphylo.inference.batch import job_seed
from jaxphylo.inference.estimate import Estimate
from jaxphylo.inference.many import central
from jaxphylo.inference.sampling import Draws
from jaxphylo.limits import MOST_CELLS
from jaxphylo.text import paragraphs, table_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEVEL = 0.05
_FEWEST_REPLICATES = 40  # with fewer, no p-value can be below the level
_MOST_DRAWS = 25  # of a posterior; each is a walk over the tree, which its replicates share


@dataclass(frozen=True, eq=False, repr=False)
class Adequacy:
    """The result of `adequacy`.

    Attributes:
        table: for each statistic, its `observed` value, the simulations' `median` and central 95% (`lower`, `upper`),
            a two-sided `p_value`, and whether that is a `misfit` at 5%.
        simulated: the statistics (columns) of each simulation (rows).
        advice: what each misfit suggests.
    """

    table: pd.DataFrame
    simulated: pd.DataFrame
    advice: list[str]

    def plot(self) -> "Figure":
        """Draw each statistic's simulations, with a line at the data's value."""
        from jaxphylo.report.adequacy_plots import plot_adequacy  # matplotlib is slow to import

        return plot_adequacy(self.table, self.simulated)

    def __repr__(self) -> str:
        verdict = (
            f"differ from {len(self.simulated):,} simulations in {len(self.advice)} of {len(self.table)} statistics"
            if self.advice
            else f"look like {len(self.simulated):,} simulations in all {len(self.table)} statistics"
        )
        table = table_text(self.table.drop(columns="misfit").rename_axis(None), "{:.3g}")
        return "\n".join([f"Adequacy: the data {verdict}.", table, *paragraphs(self.advice, "- ")])


def _parameter_sets(source: Estimate | Draws, rng: np.random.Generator) -> list[dict]:
    if isinstance(source, Draws):
        return source.draws.sample(min(_MOST_DRAWS, len(source.draws)), random_state=rng).to_dict("records")
    if not isinstance(source, Estimate):
        raise InputError(f"adequacy needs a fit or a posterior, not {type(source).__name__}.")
    return [source.params]


def adequacy(fit: Estimate | Draws, *, replicates: int = 200, seed: int = 0) -> Adequacy:
    """Simulate the traits from a fit, and compare the data with the simulations.

    Args:
        fit: the result of `fit`, or of `posterior` to carry the doubt about the parameters too.
        replicates: simulated datasets. Each gets the data's gaps.
        seed: the same seed gives the same simulations.
    """
    sets = _parameter_sets(fit, np.random.default_rng(require_count("seed", seed, 0)))
    model, tips = fit.model, fit.model.tree.n_tips
    replicates = require_count("replicates", replicates, _FEWEST_REPLICATES, MOST_CELLS // model.tree.n_nodes)
    states = [clear_states(model)[None]]
    values = [np.array([trait.values for trait in model.predictors]).reshape(1, -1, tips).swapaxes(1, 2)]
    for job, (params, share) in enumerate(zip(sets, np.array_split(range(replicates), len(sets)), strict=True)):
        found = simulate(model, params, replicates=len(share), seed=job_seed(seed, job), root_from_data=True)
        states.append(np.full((len(share), tips), -1) if found.states is None else found.states[:, :tips])
        values.append(np.atleast_3d(found.tips.get("continuous", np.zeros((len(share), tips, 0)))))
    if not (measured := patterns(model, np.concatenate(states), np.concatenate(values))):
        raise InputError("Too few tips have a clear state or a value to check the model against.")

    every = pd.DataFrame({name: one.values for name, one in measured.items()})
    observed, simulated = every.iloc[0], every.iloc[1:].reset_index(drop=True).rename_axis("replicate")
    tail = np.minimum((simulated <= observed).sum(), (simulated >= observed).sum())
    p_value = np.minimum(2 * (1 + tail) / (1 + simulated.count()), 1)
    table = central(simulated, 1 - _LEVEL).assign(p_value=p_value, misfit=p_value < _LEVEL).rename_axis("statistic")
    table.insert(0, "observed", observed)
    advice = [
        f"{name} is {'high' if observed[name] > median else 'low'}. {measured[name].advice}"
        for name, median in table.loc[table["misfit"], "median"].items()
    ]
    return Adequacy(table, simulated, advice)
