"""Many fits: to simulated replicates, for intervals and tests, and to a sample of trees."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxphylo.data.files import FilePath
from jaxphylo.data.tree import Tree, as_tree
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count, require_level
from jaxphylo.histories.simulation import simulate
from jaxphylo.inference.batch import Record, Runner
from jaxphylo.inference.comparison import require_comparable
from jaxphylo.inference.fitting import fit as fit_model
from jaxphylo.inference.optimizers import climb_with_scipy
from jaxphylo.inference.result import Fit
from jaxphylo.inference.search import Search
from jaxphylo.inference.space import Constraints
from jaxphylo.inference.starts import default_starts
from jaxphylo.inference.storage import describe_model, encode
from jaxphylo.models.base import Model

TEST_STARTS = 16


@dataclass(frozen=True, repr=False)
class ManyFits:
    table: pd.DataFrame  # one row per job: loglik, converged, the parameters, and `failure`
    names: tuple[str, ...]

    @property
    def failures(self) -> pd.Series:
        return self.table["failure"].dropna()

    @property
    def params(self) -> pd.DataFrame:
        return self.table.loc[self.table["failure"].isna(), list(self.names)]

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """The median and the percentile interval of each parameter."""
        tail = (1 - require_level(level)) / 2
        return self.params.quantile([0.5, tail, 1 - tail]).set_axis(["median", "lower", "upper"]).T

    def __repr__(self) -> str:
        unconverged = (self.table["converged"] == False).sum()  # noqa: E712
        first = f" First failure: {self.failures.iloc[0]}" if len(self.failures) else ""
        counts = (
            f"{len(self.table)} fits, of which {len(self.failures)} failed and {unconverged} did not converge.{first}"
        )
        return f"{counts}\nMedians and central 95%:\n{self.intervals().to_string(float_format='{:.5g}'.format)}"


def _many(records: list[Record], model: Model, index: str) -> ManyFits:
    rows = [{**record, **record.get("params", {}), "failure": record.get("error")} for record in records]
    table = pd.DataFrame(rows, columns=["loglik", "converged", *model.names, "failure"])
    return ManyFits(table.rename_axis(index), model.names)


def _record(fit: Fit) -> Record:
    return {"loglik": fit.loglik, "converged": fit.converged, "params": fit.params}


def _identity(fit: Fit) -> list[Any]:
    """Estimates are rounded, since a rerun on another machine reproduces only their leading digits."""
    return [describe_model(fit.model), asdict(fit.constraints), f"{fit.loglik:.4f}"]


def job_seed(seed: int, job: int) -> int:
    return int(np.random.SeedSequence([require_count("seed", seed, 0), job]).generate_state(1)[0])


def replicate_data(model: Model, params: dict[str, float], seed: int, keep_continuous: bool = False) -> dict[str, Any]:
    """Simulated data with the same gaps as the real ones, as a model's data arguments."""
    data = model.inputs()
    for role, (values,) in simulate(model, params, seed=seed).tips.items():
        real = data[role]
        if isinstance(real, pd.DataFrame):
            simulated = pd.DataFrame(1.0 * (values[:, None] == real.columns.to_numpy()), real.index, real.columns)
            data[role] = simulated.where(real.max(axis=1) > real.min(axis=1), real, axis=0)
        elif not keep_continuous:
            data[role] = real.where(real.isna(), values)
    return data


def with_data(model: Model, data: dict[str, Any]) -> Model:
    """Keeping the grid's size reuses the compiled programs; walls belong to the model, so they stay too."""
    kept = {"levs": model.levs, "limits": getattr(model, "walls", None), "states": model.states}
    changes = {name: value for name, value in (data | kept).items() if name in model.arguments}
    return model.replace(**changes)


def _refit(model: Model, params: dict[str, float], constraints: Constraints, starts: int, seed: int) -> Record:
    replicate = with_data(model, replicate_data(model, params, seed))
    return _record(
        fit_model(
            replicate,
            seed=seed,
            starts=starts,
            start=params,
            check_grid=False,
            progress=False,
            **asdict(constraints),
        )
    )


def bootstrap(
    fit: Fit,
    replicates: int = 199,
    *,
    seed: int = 0,
    starts: int = 4,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
) -> ManyFits:
    """The parametric bootstrap: simulate from the fit, and refit from its estimates and `starts` other points."""
    seeds = [job_seed(seed, job) for job in range(require_count("replicates", replicates))]
    task = partial(_refit, fit.model, fit.params, fit.constraints, require_count("starts", starts, 0))
    records = Runner(executor, checkpoint, progress).run(task, seeds, ["bootstrap", _identity(fit), seed, starts])
    return _many(records, fit.model, "replicate")


def _fit_tree(model: Model, options: dict[str, Any], tree: Tree) -> Record:
    return _record(fit_model(model.replace(tree=tree), progress=False, **options))


def fit_trees(
    model: Model,
    trees: Sequence[Any],
    *,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
    **options: Any,
) -> ManyFits:
    """Fit the model's data on each tree of a sample. `options` are those of `fit`."""
    sample = [as_tree(tree) for tree in trees]
    Constraints.checked(model, options.get("fixed"), options.get("tied"), options.get("bounds"))
    inputs = ["trees", describe_model(model), encode(sample), encode(sorted(options.items()))]
    return _many(
        Runner(executor, checkpoint, progress).run(partial(_fit_tree, model, options), sample, inputs),
        model,
        "tree",
    )


@dataclass(frozen=True, repr=False)
class BootstrapTest:
    statistic: float  # twice the gain in log-likelihood, by the procedure that the replicates go through
    null_statistics: np.ndarray
    failures: list[str]

    @property
    def p_value(self) -> float:
        return float((1 + (self.null_statistics >= self.statistic - 1e-6).sum()) / (1 + len(self.null_statistics)))

    @property
    def monte_carlo_error(self) -> float:
        return float(np.sqrt(self.p_value * (1 - self.p_value) / max(len(self.null_statistics), 1)))

    def __repr__(self) -> str:
        failed = f"; {len(self.failures)} more failed, first with {self.failures[0]}" if self.failures else ""
        return (
            f"statistic {self.statistic:.2f}, bootstrap p = {self.p_value:.3g} "
            f"(Monte Carlo error {self.monte_carlo_error:.2g}; {len(self.null_statistics)} replicates{failed})"
        )


Pair = list[tuple[Model, Constraints]]


@in_float64
def likelihood_ratio(pair: Pair, data: dict[str, Any], starts: int, seed: int) -> float:
    """The test's one procedure: the same short search of each model's survey likelihood, whatever the data."""
    heights = []
    for model, constraints in pair:
        search = Search(with_data(model, data), constraints, climb_with_scipy)
        heights.append(search.survey_height(min(starts, default_starts(model, search.space)), seed))
    if not np.isfinite(heights).all():
        raise ArithmeticError("no start had a likelihood above 0")
    return max(0.0, 2 * (heights[1] - heights[0]))


def _null_ratio(pair: Pair, params: dict[str, float], starts: int, seed: int) -> Record:
    null = pair[0][0]
    data = replicate_data(
        null,
        params,
        seed,
        keep_continuous=all(model.continuous_ignores_discrete for model, _ in pair) and null.switching.constant,
    )
    return {"statistic": likelihood_ratio(pair, data, starts, seed)}


def bootstrap_test(
    null: Fit,
    alternative: Fit,
    replicates: int = 99,
    *,
    seed: int = 0,
    starts: int = TEST_STARTS,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
) -> BootstrapTest:
    """A likelihood-ratio test of nested models, with the null distribution simulated from the null's fit."""
    require_comparable([null, alternative])
    if null.n_params >= alternative.n_params:
        raise InputError("The null model comes first, and must have fewer parameters than the alternative.")
    seeds = [job_seed(seed, job) for job in range(require_count("replicates", replicates))]
    pair = [(fit.model, fit.constraints) for fit in (null, alternative)]
    statistic = likelihood_ratio(pair, null.model.inputs(), require_count("starts", starts), seed)
    inputs = ["test", _identity(null), _identity(alternative), seed, starts]
    records = Runner(executor, checkpoint, progress).run(partial(_null_ratio, pair, null.params, starts), seeds, inputs)
    statistics = np.array([record["statistic"] for record in records if "error" not in record])
    return BootstrapTest(statistic, statistics, [record["error"] for record in records if "error" in record])
