"""The options that say what to read, and how."""

import click

from jaxphylo.cli.options import INPUT, group, states, tree_index

rooted = click.option("--rooted", is_flag=True, help="Root a tree that is marked as unrooted at its outermost node.")

data = group(
    click.argument("tree", type=INPUT),
    click.argument("traits", type=INPUT, nargs=-1, required=True),
    click.option("--discrete", metavar="COLUMN", help="The discrete or ordered trait."),
    click.option(
        "--continuous",
        metavar="COLUMN",
        multiple=True,
        help="The continuous trait, or log(COLUMN). Repeat it for several predictors.",
    ),
    click.option("--second", metavar="COLUMN", help="A second binary trait, for Pagel's models."),
    click.option("--log", is_flag=True, help="Take natural logs of each continuous trait, and convert --error."),
    states,
    click.option(
        "--error",
        metavar="COLUMN|SE|auto|estimate|none",
        multiple=True,
        help="Standard errors in the table's units: give it once, or once for each --continuous.  [default: auto]",
    ),
    click.option(
        "--unmatched",
        type=click.Choice(["error", "prune", "missing"]),
        help="For tips without a row.  [default: error]",
    ),
    click.option("--species", metavar="COLUMN", help="The species column.  [default: the one that matches the tree]"),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, for numbers like 1,234."),
    click.option(
        "--missing", multiple=True, metavar="MARK", help='Another mark for a missing value; "" if -999 is real.'
    ),
    click.option("--header/--no-header", default=None, help="Without one, the traits are char1, char2, and so on."),
    tree_index,
    rooted,
)
