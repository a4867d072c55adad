"""What an editor sees of the public names. mypy checks this file; nothing runs it."""

from typing import assert_type

import pandas as pd
from matplotlib.axes import Axes

import jaxphylo as jp


def analysis() -> None:
    tree, traits = assert_type(jp.read_tree("tree.nwk"), jp.Tree), jp.read_traits("traits.csv")
    fit = assert_type(jp.fit(jp.ContinuousMk(tree, traits["x"], traits["y"])), jp.Fit)
    assert_type(fit.params, dict[str, float])
    assert_type(jp.posterior(fit), jp.Posterior)
    assert_type(jp.correlation_test(tree, traits["x"], traits["y"]), jp.CorrelationTest)
    assert_type(jp.plot_rates(fit), Axes)
    assert_type(jp.ancestral_states(fit), pd.DataFrame)
