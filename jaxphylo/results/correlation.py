"""Does a continuous trait affect the rates of a discrete one?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxphylo.data.files import FilePath
from jaxphylo.data.parsimony import parsimony_changes
from jaxphylo.errors import require_count
from jaxphylo.inference.batch import Run, Runner
from jaxphylo.inference.comparison import compare
from jaxphylo.inference.diagnostics import FEW_CHANGES
from jaxphylo.inference.flips import Flips, flip_test
from jaxphylo.inference.journal import identity
from jaxphylo.inference.many import central
from jaxphylo.inference.resampling import MonteCarloTest
from jaxphylo.models import flippable
from jaxphylo.models.base import Model
from jaxphylo.models.continuous_mk import ContinuousMk
from jaxphylo.models.diffusions import MultiBM, MultiOU
from jaxphylo.models.rates.smooth import Constant
from jaxphylo.models.screen import Screen
from jaxphylo.report import reproduce
from jaxphylo.results.fits import Fit, Posterior, posterior
from jaxphylo.results.model_sets import LEVEL, ChiSquareTest, Test, chi_square_test, fit_all, opening

REPLICATES = 499  # p-values near 0.05 are then good to 0.01
_CLEAR_AIC = 2.0  # a smaller difference does not rank two models
_REVERSE = {"bm": MultiBM, "ou": MultiOU}


@dataclass(frozen=True, repr=False)
class CorrelationTest(Test):
    """The result of `correlation_test`. Print it for the conclusion.

    Attributes:
        fits: by name: constant, loglinear, sigmoid, hidden, and any that `reverse` added.
        flips: the test that the conclusion rests on.
        given_others: with several predictors, each one's test given the rest.
        seed: of the posterior draws.
    """

    flips: MonteCarloTest
    given_others: dict[str, MonteCarloTest]
    seed: int

    @property
    def p_value(self) -> float:
        return self.flips.p_value

    @property
    def sigmoid(self) -> MonteCarloTest:
        """The test of rates that may curve, which is `flips`."""
        return self.flips

    @property
    def loglinear(self) -> ChiSquareTest:
        """Log-linear against constant rates. It rejects too often if rates vary for other reasons."""
        return chi_square_test(self.fits["constant"], self.fits["loglinear"])

    @property
    def shown(self) -> Fit:
        return self.fits["sigmoid"]

    @cached_property
    def draws(self) -> Posterior:
        return posterior(self.shown, seed=self.seed)

    @cached_property
    def effect(self) -> pd.DataFrame:
        """Each rate at a high y over that at a low one: the posterior's median and 95% interval."""
        model = self.shown.model
        curves = model.curves(self.draws.draws.to_numpy(), np.array(list(model.landmarks().values())))
        return central(pd.DataFrame(curves[..., -1] / curves[..., 0], columns=model.declared.labels), 1 - LEVEL)

    @property
    def method(self) -> str:
        return (
            "The association was tested by holding the discrete trait fixed and flipping the signs of the predictor's "
            f"independent contrasts (Felsenstein 1985) at random, {len(self.flips.null_statistics):,} times, with a "
            "penalised likelihood ratio as the statistic. This does not mistake unreplicated origins (Maddison & "
            "FitzJohn 2015) or other variation in rates for an effect."
        )

    @property
    def details(self) -> list[str]:
        return [
            f"Flips of the contrasts: {self.flips}",
            *(f"{name}, given the others: {test}" for name, test in self.given_others.items()),
            f"Log-linear against constant rates (not used: it is easily misled): {self.loglinear}",
        ]

    @property
    def conclusion(self) -> str:
        model = self.shown.model
        assert model.discrete
        x, y = model.discrete.name, " and ".join(self.given_others) or model.axis
        if self.associated:
            sentences = [f"The rates of change in {x} are associated with {y} (p = {self.p_value:.2g})."]
        else:
            sentences = [
                f"There is no evidence that the rates of change in {x} depend on {y} (p = {self.p_value:.2g})."
            ]
        if (changes := parsimony_changes(model.tree, model.discrete)) < FEW_CHANGES:
            sentences.append(
                f"But {x} has a parsimony score of {changes}: too few independent origins to show anything, either way."
            )
        if (len(self.flips.null_statistics) + 1) * LEVEL < 1:
            sentences.append("With fewer than 19 replicates, the test cannot reach the 5% level.")
        if self.given_others:
            own = [name for name, test in self.given_others.items() if test.p_value <= LEVEL]
            sentences.append(f"Given the others, there is evidence for {' and '.join(own) or 'no single one'}.")
        if coarse := [name for name, one in self.fits.items() if (one.grid_error or 0) > one.model.tolerance]:
            sentences.append(f"The grid is too coarse for {', '.join(coarse)}, which affects the table but not p.")
        return " ".join([*sentences, *self._size(), *self._direction_of_cause()])

    def _size(self) -> list[str]:
        model, effect = self.shown.model, self.effect
        low, *_, high = model.landmarks()
        factors = [
            f"{label} by {_factor(middle)} ({_factor(lower)} to {_factor(upper)})"
            for label, middle, lower, upper in effect.itertuples()
        ]
        sentences = [
            f"As {model.axis} goes from {low} to {high}, the sigmoid fit multiplies the rate {', and '.join(factors)}, "
            "with 95% intervals."
        ]
        clear = bool(((effect["lower"] > 1) | (effect["upper"] < 1)).any())
        if self.associated and not clear:
            sentences.append("Neither trend is clear by itself: the effect may be on their balance, or have a hump.")
        if clear and not self.associated:
            sentences.append("Those intervals assume that nothing else makes the rates vary; the test does not.")
        return sentences

    def _direction_of_cause(self) -> list[str]:
        """Each direction's best model, under the motion that suits y best."""
        if "multi-bm" not in self.fits:
            return []
        names = self.shown.model.trait_names
        x, y, best = names["discrete"], names["continuous"], self.table.drop("hidden").index[0]
        motion = best[-2:] if best.startswith("multi") else self.fits[best].model.arguments["motion"]
        alike = {
            name.split("-")[0]: one.aic
            for name, one in self.fits.items()
            if one.model.arguments.get("motion", name[-2:]) == motion
        }
        forward, reverse = (
            alike["constant"] - aic for aic in (min(alike["loglinear"], alike["sigmoid"]), alike["multi"])
        )
        leader = "the reverse direction" if reverse > forward else "the forward direction"
        if abs(reverse - forward) < _CLEAR_AIC or max(forward, reverse) < _CLEAR_AIC:
            leader = "neither direction"
        return [
            f"With the same tip error and motion ({motion.upper()}), an effect of {y} on {x} improves AIC by "
            f"{forward:.1f}, and one of {x} on {y} by {reverse:.1f}, which favours {leader}."
        ]

    def _python(self) -> str:
        own = {"replicates": len(self.flips.null_statistics) + len(self.flips.failures), "seed": self.seed}
        own |= {"reverse": True} if "multi-bm" in self.fits else {}
        return reproduce.of_test("correlation_test", self.shown.model, ["rate", "refinement"], own)

    def as_data(self) -> dict[str, Any]:
        def plain(test: MonteCarloTest) -> dict[str, Any]:
            names = ("statistic", "p_value", "monte_carlo_error", "failures")
            return {name: getattr(test, name) for name in names} | {"replicates": len(test.null_statistics)}

        others = {name: plain(test) for name, test in self.given_others.items()}
        tests = {"loglinear": self.loglinear._asdict(), "sigmoid": plain(self.flips), "given_others": others}
        return super().as_data() | tests | {"effect": self.effect}


def _factor(value: float) -> str:
    return np.format_float_positional(value, 2, fractional=False, trim="-")


def _models(sigmoid: ContinuousMk, reverse: bool) -> dict[str, Model]:
    """All with the same tip error. Hidden classes scale `Constant()` as they do curves."""
    rates, shared = {"constant": Constant(), "loglinear": "loglinear", "sigmoid": "sigmoid"}, sigmoid.arguments
    models: dict[str, Model] = {name: sigmoid.replace(rate=rate) for name, rate in rates.items()}
    models["hidden"] = sigmoid.replace(rate="constant", classes=2)
    if reverse:
        other = {"bm": "ou", "ou": "bm"}[shared["motion"]]
        models |= {f"{name}-{other}": sigmoid.replace(rate=rate, motion=other) for name, rate in rates.items()}
        names = "tree discrete continuous levs scheme root states error unmatched device"
        arguments = {name: shared[name] for name in names.split()} | sigmoid.settled()
        models |= {f"multi-{motion}": kind(**arguments, rates="ARD") for motion, kind in _REVERSE.items()}
    return models


def flip_tests(null: Fit, replicates: int, seed: int, run: Run) -> tuple[MonteCarloTest, dict[str, MonteCarloTest]]:
    """Of all predictors together and, if there are several, of each given the others."""
    model: Any = null.model
    screen, traits = Screen(model), flippable.predictors(model, null.theta)
    together, alone = flip_test(Flips(screen, traits, [], seed), replicates, run, "flips"), {}
    for number, trait in enumerate(model.predictors if len(traits) > 1 else []):
        flips = Flips(screen, [flippable.residual(model, number)], traits[:number] + traits[number + 1 :], seed)
        alone[trait.name] = flip_test(flips, replicates, run, f"flips of predictor {number},")
    return together, alone


def correlation_test(
    tree: Any,
    discrete: Any,
    continuous: Any,
    *,
    replicates: int = REPLICATES,
    seed: int = 0,
    reverse: bool = False,
    executor: Any = None,
    checkpoint: FilePath | None = None,
    progress: bool = True,
    on_table: Callable[[str], object] | None = None,
    **options: Any,
) -> CorrelationTest:
    """Test whether a continuous trait affects the rates of a discrete one, by flipping the signs of its contrasts.

    Args:
        tree: a rooted tree with branch lengths.
        discrete: x, by species.
        continuous: y, by species, or a table of several predictors.
        replicates: random flips.
        seed: the same seed gives the same result.
        reverse: whether to add the models in which x affects y, and both kinds of motion.
        executor: a `concurrent.futures.Executor` or a Dask client; threads by default.
        checkpoint: a journal to record each fit and batch of flips in, and to resume from.
        progress: whether to show a progress bar.
        on_table: is given the comparison of the models, as text, as soon as it is known.
        options: those of `ContinuousMk`, such as `classes`, `motion`, `error` and `unmatched`.
    """
    replicates, seed = require_count("replicates", replicates), require_count("seed", seed, 0)
    models: Mapping[str, Model] = _models(ContinuousMk(tree, discrete, continuous, **options), reverse)
    runner = Runner(executor, checkpoint, progress)
    with runner.running(lambda: ["flip test", identity(models["sigmoid"]), seed]) as run:
        fits = fit_all(models, seed, run)
        if on_table:
            on_table(opening(models["sigmoid"], compare(**fits)))
        return CorrelationTest(fits, *flip_tests(fits["constant"], replicates, seed, run), seed)
