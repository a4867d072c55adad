"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

INPUT = click.Path(exists=True, dir_okay=False)
OUTPUT = click.Path(dir_okay=False)


def group(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
report = click.option(
    "--report", type=OUTPUT, metavar="FILE.html", help="Write one page with the result, figures and methods."
)
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
states = click.option("--states", metavar="A,B,...", help="The discrete states, in order; or counts as 1..80.")
motion = click.option("--motion", type=click.Choice(["bm", "ou"]), help="Of the continuous predictor.  [default: bm]")
classes = click.option("--classes", type=int, help="Hidden rate classes.")
plot = click.option("--plot", type=OUTPUT, help="Draw the fitted rates (.png, .pdf, .svg).")
tree_index = click.option("--tree-index", type=click.IntRange(0), help="Which tree of a sample to use, from 0.")

settings = group(
    click.option("--root", metavar="RULE", help="mle, flat, fitzjohn, stationary, or probabilities as A=0.3,B=0.7."),
    click.option("--levs", type=int, help="Bins of a fixed grid.  [default: a grid that follows the trait]"),
    motion,
    click.option("--scheme", type=click.Choice(["corrected", "binned"]), help="binned gives phytools' numbers."),
    click.option("--device", type=click.Choice(["cpu", "gpu", "cpu-as-gpu"]), help="[default: JAX's own]"),
)
model = group(
    click.option(
        "--model",
        metavar="NAME",
        help="A rate function (sigmoid, loglinear, step, polynomial, spline, constant, FILE.py:FUNCTION, or two as "
        "FORWARD,BACKWARD), or mk, pagel, threshold, multi-bm, multi-ou, bounded-bm, fpk.  "
        "[default: sigmoid with --continuous, else mk]",
    ),
    click.option("--degree", metavar="N[,M]", help="Of the polynomials, forward and backward.  [default: 2]"),
    click.option("--rates", type=click.Choice(["ER", "SYM", "ARD"]), help="Which constant rates are equal."),
    click.option("--jumps", metavar="double,demi", help="Let a count n also become 2n, or 1.5n."),
    click.option("--gamma", is_flag=True, default=None, help="Give each edge of mk a gamma-distributed speed."),
    classes,
    click.option("--dependent", type=click.Choice(["neither", "first", "second", "both"]), help="Of Pagel's traits."),
    click.option("--limits", type=float, nargs=2, metavar="LOW HIGH", help="Walls of bounded-bm and fpk."),
)
many = group(
    click.option("--scheduler", metavar="ADDRESS", help="Run the many fits on this Dask scheduler."),
    click.option("--checkpoint", type=OUTPUT, help="Record each result in this file, and resume from it."),
)
reports = group(
    report,
    click.option("--intervals", is_flag=True, help="Add 95% profile intervals, standard errors and plot bands."),
    click.option(
        "--posterior", is_flag=True, help="Add intervals from posterior draws, as --plot does for a penalised fit."
    ),
    click.option("--draws", type=OUTPUT, help="Write those draws as CSV."),
    plot,
    click.option("--adequacy", is_flag=True, help="Check whether the data look like simulations from the fit."),
    click.option("--adequacy-plot", type=OUTPUT, help="Draw that check (.png, .pdf, .svg)."),
    click.option(
        "--ancestral",
        type=OUTPUT,
        help="Write ancestral states (.csv, .nex) or draw them (.png, .pdf, .svg).",
    ),
    click.option(
        "--maps",
        type=OUTPUT,
        multiple=True,
        help="Draw stochastic maps (.png, .pdf, .svg), or write them for phytools (.nex, .nwk) or their summary "
        "(.csv). May be repeated.",
    ),
    click.option("--map-count", type=click.IntRange(1), help="How many maps.  [default: 100]"),
    click.option("--layout", type=click.Choice(["rectangular", "fan"]), help="Of drawn trees.  [default: by size]"),
    click.option("--tip-names/--no-tip-names", default=None, help="On drawn trees.  [default: up to 80 tips]"),
    click.option("--pies/--no-pies", default=None, help="The states' probabilities at the nodes of drawn trees."),
    click.option("--colour", multiple=True, metavar="STATE=COLOUR", help="A state's colour on drawn trees."),
    click.option("--label", multiple=True, metavar="STATE=NAME", help="A state's name on drawn trees."),
    as_json,
)
