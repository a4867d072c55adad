"""A test on each tree of a sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from jaxphylo.data.files import FilePath
from jaxphylo.data.tree import Tree, as_tree
from jaxphylo.errors import InputError, require_count
from jaxphylo.inference.batch import Runner
from jaxphylo.inference.encoding import encode
from jaxphylo.inference.journal import Record, identity
from jaxphylo.inference.many import ManyFits
from jaxphylo.models.base import Model
from jaxphylo.models.continuous_mk import ContinuousMk
from jaxphylo.models.discrete import Pagel
from jaxphylo.report.summary import census
from jaxphylo.results.correlation import REPLICATES, flip_tests
from jaxphylo.results.fits import fit
from jaxphylo.results.model_sets import LEVEL
from jaxphylo.results.pagel import pagel_verdict
from jaxphylo.text import paragraphs


@dataclass(frozen=True, repr=False)
class TreeTests:
    """The result of `association_on_trees`. Print it for the conclusion.

    Attributes:
        results: each tree's record, in which the p-values stand as the parameters.
        model: the null model on the first tree.
    """

    results: ManyFits
    model: Model

    @property
    def table(self) -> pd.DataFrame:
        """One row per tree: `p_value`, that of each predictor given any others, and `failure`."""
        return self.results.table.drop(columns=["loglik", "converged"])

    @property
    def p_value(self) -> float:
        """The mean over trees, so that a few trees without evidence count against the rest."""
        return float(self.table["p_value"].mean())

    @property
    def associated(self) -> bool:
        """Whether `p_value` is at most 0.05."""
        return self.p_value <= LEVEL

    @property
    def conclusion(self) -> str:
        """The result in plain words."""
        found, traits = self.table["p_value"].dropna(), " and ".join(trait.name for trait in self.model.observed)
        verdict = (
            f"{traits} are associated" if self.associated else f"There is no evidence that {traits} are associated"
        )
        text = (
            f"{verdict} (mean p = {self.p_value:.2g}). The test rejects on {(found <= LEVEL).sum()} of {len(found)} "
            f"trees, with p from {found.min():.2g} to {found.max():.2g}."
        )
        text += "".join(f" Mean {name}: {self.table[name].mean():.2g}." for name in self.results.names[1:])
        failures = self.results.failures
        return text + (f" {len(failures)} more failed, first with {failures.iloc[0]}" if len(failures) else "")

    def as_data(self) -> dict[str, Any]:
        """What `--json` prints."""
        verdict = {name: getattr(self, name) for name in ("p_value", "associated", "conclusion")}
        return verdict | {"notes": self.results.notes, "data": census(self.model), "trees": self.table}

    def __repr__(self) -> str:
        lines = [*paragraphs(census(self.model)), "", *paragraphs([self.conclusion])]
        return "\n".join(lines + paragraphs(self.results.notes, "- "))


def _flips_on(model: Model, replicates: int, seed: int, tree: Tree) -> Record:
    null = fit(model.on_tree(tree), seed=seed, progress=False)
    together, alone = flip_tests(null, replicates, seed, lambda task, jobs: {key: task(jobs[key]) for key in jobs})
    others = {f"p of {name} given the others": test.p_value for name, test in alone.items()}
    return {"params": {"p_value": together.p_value} | others, "notes": null.notes}


def _pagel_on(model: Pagel, seed: int, tree: Tree) -> Record:
    test = pagel_verdict(model.on_tree(tree), seed, False, ("neither", "both"))
    return {"params": {"p_value": test.p_value}, "notes": test.notes}


def association_on_trees(
    trees: Sequence[Any],
    *,
    replicates: int = REPLICATES,
    seed: int = 0,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
    **data: Any,
) -> TreeTests:
    """The p-value of `correlation_test` or `pagel_test` on each tree of a sample.

    Args:
        trees: the sample.
        replicates: random flips on each tree.
        seed: the same seed gives the same result.
        executor: a `concurrent.futures.Executor` or a Dask client; threads by default.
        checkpoint: a journal to record each tree's result in, and to resume from.
        progress: whether to show a progress bar.
        data: `discrete` and `continuous`, or `first` and `second`, and the model's other options.
    """
    if not (sample := [as_tree(tree) for tree in trees]):
        raise InputError("The sample has no trees.")
    replicates, seed = require_count("replicates", replicates), require_count("seed", seed, 0)
    model: Any
    null: dict[str, Any] = {"rate": "constant", "classes": 1}
    if "second" in data:
        task = partial(_pagel_on, model := Pagel(sample[0], **data), seed)
    else:  # only y's own parameters are needed, and hidden classes do not change them
        model = ContinuousMk(sample[0], **{**data, **null})
        task = partial(_flips_on, model, replicates, seed)
    records = Runner(executor, checkpoint, progress).run(
        task, sample, lambda: ["test on trees", identity(model), encode(sample), replicates, seed]
    )
    if not (finished := [record["params"] for record in records if "params" in record]):
        raise InputError(f"The test failed on every tree. {records[0]['error']}")
    return TreeTests(ManyFits(records, tuple(finished[0]), "tree"), model)
