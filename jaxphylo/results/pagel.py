"""Do two binary traits evolve together?"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxphylo.inference.batch import Runner
from jaxphylo.inference.sisters import SisterTest, sister_test
from jaxphylo.models.discrete import Pagel
from jaxphylo.report import reproduce
from jaxphylo.results.fits import Fit
from jaxphylo.results.model_sets import LEVEL, ChiSquareTest, Test, chi_square_test, fit_all

DEPENDENT = ("neither", "first", "second", "both")
_FEWEST_PAIRS = 6  # fewer cannot all agree, in either direction, by less than a 5% chance


@dataclass(frozen=True, repr=False)
class PagelTest(Test):
    """The result of `pagel_test`. Print it for the conclusion.

    Attributes:
        fits: by whose rates depend on the other trait: neither, first, second, both.
        sisters: the comparison of sister groups.
    """

    sisters: SisterTest
    method = (
        "Dependence was accepted only if both Pagel's (1994) likelihood-ratio test and a sign-flip test of parsimony "
        "contrasts between sister groups rejected independence, so that unreplicated origins (Maddison & FitzJohn "
        "2015) and variation in rates did not count as evidence."
    )

    @property
    def table(self) -> pd.DataFrame:
        """The comparison, with each model's chi-square p-value against independence."""
        tests = {name: chi_square_test(self.fits["neither"], self.fits[name]).p_value for name in list(self.fits)[1:]}
        return super().table.assign(p_value=pd.Series(tests)).rename_axis("dependent")

    @property
    def chi_square(self) -> ChiSquareTest:
        """Pagel's own test, which assumes that rates are the same throughout the tree."""
        return chi_square_test(self.fits["neither"], self.fits["both"])

    @property
    def p_value(self) -> float:
        """The larger of the two tests' p-values, so that both must reject."""
        return max(self.chi_square.p_value, self.sisters.p_value)

    @property
    def shown(self) -> Fit:
        return self.fits["both"]

    @property
    def details(self) -> list[str]:
        return [
            f"Dependent against independent: {self.chi_square}",
            f"Sister groups that differ in both traits: {self.sisters}",
        ]

    @property
    def conclusion(self) -> str:
        model: Any = self.shown.model
        (one, two), (together, opposed, _) = model.traits, self.sisters
        if self.associated:
            return (
                f"{one.name} and {two.name} are associated (p = {self.p_value:.2g}): {one.name} {one.states[1]} goes "
                f"with {two.name} {two.states[together > opposed]} in {max(together, opposed)} of the "
                f"{together + opposed} pairs of sister groups that differ in both."
            )
        text = f"There is no evidence that {one.name} and {two.name} are associated (p = {self.p_value:.2g})."
        if together + opposed < _FEWEST_PAIRS:
            text += (
                f" They differ together between {together + opposed} of the tree's pairs of sister groups: too few "
                "independent origins to show anything."
            )
        if self.chi_square.p_value <= LEVEL:
            text += (
                " The dependent model fits better, as it also does after one shared origin, or if rates vary by clade."
            )
        return text

    def _python(self) -> str:
        return reproduce.of_test("pagel_test", self.shown.model, ["dependent"], {"seed": self.shown.settings["seed"]})

    def as_data(self) -> dict[str, Any]:
        return super().as_data() | {"chi_square": self.chi_square._asdict(), "sisters": self.sisters._asdict()}


def pagel_verdict(model: Pagel, seed: int, progress: bool, kinds: tuple[str, ...] = DEPENDENT) -> PagelTest:
    with Runner(progress=progress).running(list) as run:
        fits = fit_all({kind: model.replace(dependent=kind) for kind in kinds}, seed, run)
    return PagelTest(fits, sister_test(model.tree, *model.traits))


def pagel_test(
    tree: Any, first: Any, second: Any, *, seed: int = 0, progress: bool = True, **options: Any
) -> PagelTest:
    """Test whether two binary traits evolve together, by Pagel's (1994) models and by comparing sister groups.

    Args:
        tree: a rooted tree with branch lengths.
        first: one trait, by species.
        second: the other.
        seed: the same seed gives the same fits.
        progress: whether to show a progress bar.
        options: those of `Pagel`.
    """
    return pagel_verdict(Pagel(tree, first, second, **options), seed, progress)
