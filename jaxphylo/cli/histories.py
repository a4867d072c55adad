"""Ancestral states and stochastic maps, as files and pictures."""

from pathlib import Path
from typing import Any

import jaxphylo as jp
from jaxphylo.cli import arguments
from jaxphylo.cli.outputs import NEXUS, PICTURES, Printout, save_picture
from jaxphylo.errors import InputError
from jaxphylo.models.base import Model


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()


def _look(given: Any) -> dict[str, Any]:
    """The options of the tree plots that were given."""
    look = {
        "layout": given.layout,
        "names": given.tip_names,
        "pies": given.pies,
        "colours": arguments.assignments(given.colour, str.strip) or None,
        "labels": arguments.assignments(given.label, str.strip) or None,
    }
    return {name: value for name, value in look.items() if value is not None}


def check(given: Any, model: Model) -> None:
    """Before a fit: what is asked for can be made."""
    if given.map_count and not given.maps:
        raise InputError("--map-count needs --maps.")
    if not model.discrete and any(_suffix(path) not in PICTURES for path in given.maps):
        raise InputError("This model has no discrete trait, so --maps can only draw a picture.")
    if not (look := _look(given)):
        return
    if not any(_suffix(path) in PICTURES for path in (given.ancestral or "", *given.maps)):
        raise InputError("--layout, --tip-names, --pies, --colour and --label need a picture: --ancestral or --maps.")
    from jaxphylo.report.tree_colours import StateColours  # matplotlib is slow to import

    if model.discrete:
        StateColours(model.states, "", look.get("colours"), look.get("labels"))
    elif given.pies or given.colour or given.label:
        raise InputError("--pies, --colour and --label need a discrete trait.")


def write(given: Any, source: Any, out: Printout) -> None:
    """`source` is a fit or a posterior. The maps' summary joins the printout."""
    if path := given.ancestral:
        if _suffix(path) in PICTURES:
            save_picture(lambda: jp.plot_ancestral(source, **_look(given)), path)
        elif _suffix(path) in NEXUS:
            jp.write_nexus(source.model.tree, jp.ancestral_states(source), path)
        else:
            jp.write_table(jp.ancestral_states(source), path)
    if not given.maps:
        return
    maps = jp.stochastic_maps(source, given.map_count, seed=given.seed)
    if maps.states:
        out.data["maps"] = maps.summary()
        out.texts.append(maps)
    for path in given.maps:
        if _suffix(path) in PICTURES:
            save_picture(lambda: jp.plot_history(maps, **_look(given)), path)
        elif _suffix(path) == ".csv":
            jp.write_table(out.data["maps"], path)
        else:
            jp.write_simmap(maps, path)
