"""Newick and NEXUS tree files. DendroPy parses each tree."""

import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial

import dendropy

from jaxphylo.data import nexus
from jaxphylo.data.cells import as_number
from jaxphylo.data.files import FilePath, decode, is_nexus, naming, read_bytes
from jaxphylo.data.tree import Tree, as_tree, quoted, require_size
from jaxphylo.errors import InputError, require_count

_LABEL = re.compile(rf"""(?<=[(),])\s*({nexus.QUOTED}|[^\s'(),:\[][^\n(),:\[]*)""")
_MAPPED_EDGE = re.compile(rf"{nexus.QUOTED}|:\s*\{{([^{{}}]*)\}}")
_TREE_NAME = re.compile(rf"(?:{nexus.QUOTED}|[^=])*+=")


@dataclass(frozen=True)
class _Statement:
    """One tree as text, so that choosing from a large sample parses only the one."""

    newick: str
    unrooted: bool
    starred: bool = False
    rename: Callable[[tuple[str, ...]], tuple[str, ...]] = field(default=tuple)


def _edge_length(match: re.Match[str]) -> str:
    """SIMMAP writes an edge as {state,time:state,time}."""
    if match[1] is None:
        return match[0]
    times = [as_number(part.rpartition(",")[2]) if "," in part else None for part in match[1].split(":")]
    if None in times:
        raise InputError(f"The edge {match[0][:60]} is neither a length nor SIMMAP's {{state,time:state,time}}.")
    return f":{math.fsum(filter(None, times))!r}"


@contextmanager
def _parsing(newick: str) -> Iterator[None]:
    """Room for DendroPy's recursion, and plain errors."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + newick.count("("))
    try:
        yield
    except Exception as error:  # DendroPy lets built-in errors of many kinds escape on malformed files
        raise InputError(f"Cannot parse the tree: {str(getattr(error, 'message', error))[:200]}") from None
    finally:
        sys.setrecursionlimit(limit)


def _parse(statement: _Statement, rooted: bool) -> Tree:
    newick = nexus.UNROOTED.sub("", statement.newick)
    if "{" in newick:
        newick = _MAPPED_EDGE.sub(_edge_length, newick)
    require_size(re.sub(nexus.QUOTED, "", newick).count(",") + 1)  # parsing a tree past the limit takes a minute
    # Many programs write labels with spaces or punctuation and leave out the quotes.
    newick = _LABEL.sub(lambda match: quoted(nexus.unquoted(match[1].strip()).strip()), newick)
    with _parsing(newick):
        parsed = dendropy.Tree.get(
            data=newick + ";", schema="newick", preserve_underscores=True, suppress_leaf_node_taxa=True
        )
    tree = as_tree(parsed)
    return replace(tree, tips=statement.rename(tree.tips), unrooted=statement.unrooted and not rooted)


def _translation(block: nexus.Block) -> dict[str, str]:
    table: dict[str, str] = {}
    for entry in re.findall(rf"(?:{nexus.QUOTED}|[^,])++", block.get("translate")):
        key, *name = nexus.words(entry) or [""]
        if key and (not name or key in table):
            raise InputError(f"TRANSLATE must give {key} exactly one name.")
        table[key] = " ".join(name)
    return table


def _tip_names(
    translation: Callable[[], dict[str, str]], taxa: Callable[[], list[list[str]]], tips: tuple[str, ...]
) -> tuple[str, ...]:
    names = translation()
    if others := [tip for tip in tips if tip not in names]:
        names = names | nexus.by_position(others, taxa())
    return tuple(names.get(tip, tip) for tip in tips)


def _nexus_statements(text: str) -> Iterator[_Statement]:
    for block in nexus.blocks(text):
        if block.kind not in ("trees", "smptrees"):
            continue
        rename = partial(_tip_names, cache(partial(_translation, block)), cache(block.taxa))
        for command, rest in block.commands:
            if command in ("tree", "utree"):
                if not (name := _TREE_NAME.match(rest)):
                    raise InputError(f"Expected TREE name = (...), not TREE {rest[:40]}.")
                unrooted = command == "utree" or bool(nexus.UNROOTED.search(rest))
                yield _Statement(rest[name.end() :], unrooted, rest.startswith("*"), rename)


def _statements(text: str) -> list[_Statement]:
    if is_nexus(text):
        found = list(_nexus_statements(text))
    else:
        text = re.sub(r"\A[ \t]*\d+([ \t]+\d+)?[ \t]*(?=\n)", "", text)  # PHYLIP's and PAML's count line
        found = [_Statement(newick, bool(nexus.UNROOTED.search(newick))) for newick in nexus.commands(text)]
    if not any("(" in statement.newick for statement in found):
        raise InputError("There is no Newick or NEXUS tree in it.")
    return found


def parse_trees(text: str, source: object = "the tree", *, rooted: bool = False) -> list[Tree]:
    with naming(source):
        statements = _statements(text)
    trees = []
    for index, statement in enumerate(statements):
        with naming(f"{source}, tree {index}" if len(statements) > 1 else source):
            trees.append(_parse(statement, rooted))
    return trees


def read_trees(path: FilePath, *, rooted: bool = False) -> list[Tree]:
    """Every tree in a Newick or NEXUS file, which may be gzipped.

    Args:
        path: the file.
        rooted: whether to take the outermost node for the root of a tree that is marked as unrooted.
    """
    return parse_trees(decode(read_bytes(path)), path, rooted=rooted)


def read_tree(path: FilePath, index: int | None = None, *, rooted: bool = False) -> Tree:
    """The one tree in a file, its one starred default, or tree number `index` (from 0) of a sample.

    Args:
        path: a Newick or NEXUS file.
        index: which tree of a sample.
        rooted: whether to take the outermost node for the root of a tree that is marked as unrooted.
    """
    text = decode(read_bytes(path))
    with naming(path):
        statements = _statements(text)
        if index is not None:
            return _parse(statements[require_count("index (--tree-index)", index, 0, len(statements) - 1)], rooted)
        chosen = [statement for statement in statements if statement.starred] or statements
        if len(chosen) > 1:
            _parse(chosen[0], rooted)  # a stray semicolon is not a sample
            raise InputError(
                f"It holds {len(statements)} trees. Choose one with index= (--tree-index N), "
                "or use read_trees (fit --all-trees)."
            )
        return _parse(chosen[0], rooted)
