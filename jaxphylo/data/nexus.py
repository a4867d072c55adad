"""NEXUS and Newick text as commands, blocks and words.

DendroPy's NEXUS reader takes numeric tip names for positions, carries one block's FORMAT into the next and skips
character labels, so blocks are split here and DendroPy gets only the Newick.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from jaxphylo.data.cells import loose_name
from jaxphylo.errors import InputError, listing

_DEEPEST_COMMENT = 8  # regular expressions cannot count brackets, and programs nest two or three

# A quote opens only at the start of a word, so O'Brien needs none.
QUOTED = r"""'(?<![^\s(),;=*\]]')(?:[^']++|'')*+'|"(?<![^\s(),;=*\]]")[^"\n]*+\""""
UNROOTED = re.compile(r"\[\s*&[uU]\s*\]")
_COMMENT = r"\[(?:[^\[\]]++|" * _DEEPEST_COMMENT + r"(?!)" + r")*+\]" * _DEEPEST_COMMENT
_COMMAND = re.compile(rf"(?:[^;'\"]++|{QUOTED}|['\"])++")
_NAME_AND_REST = re.compile(rf"(?s)(?:{UNROOTED.pattern}\s*)?([a-zA-Z]*)\s*(.*)")
_WORD = re.compile(rf"{QUOTED}|[,=/]|[^\s,=/]+")


def commands(text: str) -> list[str]:
    """The text between semicolons, without any comment but [&U]."""

    def kept(match: re.Match[str]) -> str:
        return match[0] if match[0][0] != "[" or UNROOTED.fullmatch(match[0]) else ""

    bare = re.sub(f"{QUOTED}|{_COMMENT}", kept, text)
    return [command.strip() for command in _COMMAND.findall(bare) if not command.isspace()]


def unquoted(word: str) -> str:
    return word[1:-1].replace("''", "'") if re.fullmatch(QUOTED, word) else word


def entries(text: str) -> list[list[str]]:
    """The words of each item in a list with commas."""
    items: list[list[str]] = [[]]
    for word in _WORD.findall(text):
        if word == ",":
            items.append([])
        else:
            items[-1].append(unquoted(word))
    return [item for item in items if item]


def words(text: str) -> list[str]:
    """Names parted by spaces alone, since programs leave punctuation in names unquoted."""
    return [unquoted(word) for word in re.findall(rf"{QUOTED}|\S+", text)]


def settings(text: str) -> dict[str, str]:
    """KEY=value pairs by their keys in lower case. A key that stands alone has the value "yes"."""
    pairs = re.findall(rf'(\w+)(?:\s*=\s*("[^"]*"|{QUOTED}|\([^)]*\)|\S+))?', text)
    return {key.lower(): unquoted(" ".join(value.split())) if value else "yes" for key, value in pairs}


@dataclass
class Block:
    kind: str
    earlier: list["Block"]  # those before it that list taxa
    commands: list[tuple[str, str]] = field(default_factory=list)  # each name in lower case, and what follows it

    def get(self, name: str) -> str:
        return " ".join(text for command, text in self.commands if command == name)

    def taxa(self) -> list[list[str]]:
        """The names in each list of taxa that this block could refer to."""
        if self.get("taxlabels"):
            return [words(self.get("taxlabels"))]
        link = loose_name(settings(self.get("link")).get("taxa", "")).lower()
        linked = [block for block in self.earlier if loose_name(unquoted(block.get("title"))).lower() == link]
        return [words(block.get("taxlabels")) for block in linked or self.earlier]


def blocks(text: str) -> Iterator[Block]:
    block, with_taxa = None, list[Block]()
    for command in [*commands(text.lstrip()[len("#NEXUS") :]), "end"]:
        name, rest = _NAME_AND_REST.findall(command)[0]
        name = name.lower()
        if name in ("begin", "end", "endblock"):
            if block:
                yield block
                with_taxa = [*with_taxa, block] if block.get("taxlabels") else with_taxa
            block = Block(rest.lower(), with_taxa) if name == "begin" else None
        elif block:
            block.commands.append((name, rest))


def by_position(labels: Sequence[str], lists: list[list[str]]) -> dict[str, str]:
    """The taxa meant by those labels that are positions in a list of taxa. A number that is a name stays one."""
    numbers = {label for label in labels if label.isdecimal()}
    if not numbers or any(numbers <= set(taxa) for taxa in lists):
        return {}
    readings = [
        {number: taxa[int(number) - 1] for number in numbers}
        for taxa in lists
        if all(1 <= int(number) <= len(taxa) for number in numbers)
    ]
    if not readings:
        return {}
    if any(reading != readings[0] for reading in readings):
        raise InputError("Taxa are given by number, but there are several TAXA blocks. Add LINK TAXA = title;")
    names = set().union(*lists)
    if both := sorted(number for number in numbers & names if readings[0][number] != number):
        raise InputError(f"{listing(both)} could be a taxon's name or its position. Use names or a TRANSLATE table.")
    return readings[0]
