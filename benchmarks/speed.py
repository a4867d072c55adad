"""Time jaxphylo and its peers on the same inputs, check that they agree, and print Markdown tables."""

import os
import platform
import sys
from functools import partial

import click
import jax

from benchmarks import baselines, commands, likelihoods

LIKELIHOODS = {name: getattr(likelihoods, name) for name in ("following", "scaling", "grid", "quadratic", "family")}
COMMANDS = {name: getattr(commands, name) for name in ("fits", "diffusions", "published", "extras")}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice([*LIKELIHOODS, *COMMANDS]))
@click.option("--limit", type=click.FloatRange(0, min_open=True), default=45, help="Seconds allowed per command.")
def main(sections, limit):
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    click.echo(f"{os.cpu_count()} cores, Python {platform.python_version()}, JAX {jax.__version__}.")
    if baselines.r_is_ready():
        click.echo(f"One phytools likelihood at `levs` 100 took {likelihoods.yardstick():.3g} s.")
    else:
        click.echo("R with phytools and castor was not found (set RSCRIPT), so those peers are left out.")
    known = LIKELIHOODS | {name: partial(section, limit) for name, section in COMMANDS.items()}
    sys.exit(sum(known[name]().failures for name in sections or known) > 0)


if __name__ == "__main__":
    main()
