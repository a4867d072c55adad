"""The options that say what to read, and how."""

import click

from jaxphylo.cli.options import INPUT, group, states, tree_index

data = group(
    click.argument("tree", type=INPUT),
    click.argument("traits", type=INPUT, nargs=-1, required=True),
    click.option("--discrete", metavar="COLUMN", help="The discrete or ordered trait."),
    click.option("--continuous", metavar="COLUMN", help="The continuous trait."),
    click.option("--second", metavar="COLUMN", help="A second binary trait, for Pagel's models."),
    click.option("--log", is_flag=True, help="Take natural logs of the continuous trait."),
    states,
    click.option("--error", metavar="COLUMN|SE|estimate", help="Standard errors of the continuous trait, as analysed."),
    click.option(
        "--unmatched",
        type=click.Choice(["error", "prune", "missing"]),
        help="For tips without a row.  [default: error]",
    ),
    click.option("--species", metavar="COLUMN", help="The species column.  [default: the one that matches the tree]"),
    click.option("--sheet", help="The sheet of a workbook."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, for numbers like 1,234."),
    tree_index,
)
