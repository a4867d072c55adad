"""Newick and NEXUS tree files, parsed by DendroPy."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dendropy

from jaxphylo.data.files import FilePath, decode, is_nexus, read_bytes
from jaxphylo.data.tree import Tree, as_tree, quoted
from jaxphylo.errors import InputError, require_count

_COMMENT_OR_QUOTED = r"\[[^\]]*\]|(?<![^\s(),=\]])'(?:[^']|'')*'"
# A tip's label where it is in double quotes, or in none.
_TIP_LABEL = re.compile(rf"""{_COMMENT_OR_QUOTED}|(?<=[(,])\s*(?:"([^"]*)"|([^\s'(),:;\[][^\n(),:;\[]*))""")
_TREE_COMMAND = re.compile(rf"(?i)(\bu?tree\s(?:{_COMMENT_OR_QUOTED}|[^;=\['])*=)((?:{_COMMENT_OR_QUOTED}|[^;\[])*+)")


def _quote_labels(newick: str) -> str:
    """Many programs write labels with spaces or punctuation and leave out the quotes."""

    def replace(match: re.Match[str]) -> str:
        label = match[1] or match[2]
        return quoted(label.strip()) if label else match[0]

    return _TIP_LABEL.sub(replace, newick)


@contextmanager
def parsing(source: object, text: str) -> Iterator[dict[str, Any]]:
    """DendroPy's options for reading labels as written, room for its recursion, and plain errors."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + text.count("("))
    try:
        yield {
            "preserve_underscores": True,
            "case_sensitive_taxon_labels": True,
            "taxon_namespace": dendropy.TaxonNamespace(is_case_sensitive=True),
        }
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except Exception as error:  # DendroPy lets built-in errors of many kinds escape on malformed files
        message = str(getattr(error, "message", error))
        if repeated := re.search(r"(?s)Duplicate taxon labels: (.*)", message):
            message = f"duplicate tip name {repeated[1]}"
        line = f", line {error.line_num}" if getattr(error, "line_num", None) else ""  # type: ignore[attr-defined]
        raise InputError(f"Cannot parse {source}{line}: {message[:200]}") from None
    finally:
        sys.setrecursionlimit(limit)


def parse_trees(text: str, source: object = "the tree") -> list[Tree]:
    if "(" not in text:
        raise InputError(f"{source} holds no Newick or NEXUS tree.")
    with parsing(source, text) as options:
        if is_nexus(text):
            # The trees name their own tips, and the count in a TAXA block is often stale after pruning.
            text = re.sub(r"(?is)begin\s+taxa\s*;.*?\bend\s*;", _without_count, text)
            text = _TREE_COMMAND.sub(lambda match: match[1].lstrip("uU") + _quote_labels(match[2]), text)
            options.update(schema="nexus", data=text + "\n;\nEND;")
        else:
            text = re.sub(r"\A[ \t]*\d+([ \t]+\d+)?[ \t]*(?=\n)", "", text)  # PHYLIP's and PAML's count line
            options.update(schema="newick", data=_quote_labels(text) + ";", suppress_leaf_node_taxa=True)
        trees = [as_tree(tree) for tree in dendropy.TreeList.get(extract_comment_metadata=False, **options)]
    if not trees:
        raise InputError(f"{source} holds no Newick or NEXUS tree.")
    return trees


def _without_count(block: re.Match[str]) -> str:
    return re.sub(r"(?i)(ntax\s*=\s*)\d+", rf"\g<1>{sys.maxsize}", block[0])


def read_trees(path: FilePath) -> list[Tree]:
    """Every tree in a Newick or NEXUS file, which may be gzipped."""
    return parse_trees(decode(read_bytes(path)), path)


def read_tree(path: FilePath, index: int | None = None) -> Tree:
    """The one tree in a file, or tree number `index` (from 0) of a sample."""
    trees = read_trees(path)
    if index is None and len(trees) > 1:
        raise InputError(f"{path} holds {len(trees)} trees. Choose one with index=, or use read_trees.")
    return trees[require_count("index", index or 0, 0, len(trees) - 1)]
