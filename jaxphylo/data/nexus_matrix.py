"""NEXUS character matrices as rows of cells."""

import re
import string
from collections.abc import Iterator

import dendropy

from jaxphylo.data import nexus
from jaxphylo.data.cells import as_number, is_missing
from jaxphylo.errors import InputError

_ALPHABETS = {
    "dna": dendropy.DNA_STATE_ALPHABET,
    "rna": dendropy.RNA_STATE_ALPHABET,
    "nucleotide": dendropy.NUCLEOTIDE_STATE_ALPHABET,
    "protein": dendropy.PROTEIN_STATE_ALPHABET,
}
_SET = r"\([^()]*\)|\{[^{}]*\}"
_NAME = re.compile(rf"\s*({nexus.QUOTED}|\S[^\s({{]*)")
_SAME = "same"  # as in the first row


class _Format:
    """What a block's FORMAT command says about its cells."""

    def __init__(self, block: nexus.Block) -> None:
        self.given = given = nexus.settings(block.get("format"))
        kind = given.get("datatype", "standard").lower()
        self.continuous = kind == "continuous"
        self.spaced = self.continuous or self.says("tokens")
        self.fold = str if self.says("respectcase") or self.spaced else str.upper
        self.symbols = list(_spelled(self.fold(given.get("symbols", string.digits))).replace(" ", ""))
        self.meaning = {"?": "", "-": "", ".": "" if self.continuous else _SAME}
        if kind in _ALPHABETS:
            states = [state for state in _ALPHABETS[kind] if state.symbol not in self.meaning]
            self.meaning |= {state.symbol: "&".join(sorted(state.fundamental_symbols)) for state in states}
        self.meaning |= {symbol: symbol for symbol in self.symbols}
        for key, meaning in (("missing", ""), ("gap", ""), ("matchchar", _SAME)):
            if key in given:
                self.meaning[self.fold(given[key])] = meaning
        for symbol, states_meant in re.findall(rf"(\S)\s*=\s*({_SET}|\S)", given.get("equate", "")):
            self.meaning[self.fold(symbol)] = self.cell(states_meant) or ""
        self.pattern = re.compile(rf"\s*({_SET}|{nexus.QUOTED}|\S+)" if self.spaced else rf"\s*({_SET}|\S)")

    def says(self, key: str) -> bool:
        return not self.given.get(key, "no").lower().startswith("n")

    def cell(self, text: str) -> str | None:
        """Empty where unknown, a&b for a set of states, and None for what is not a value."""
        if self.fold(text) in self.meaning:
            return self.meaning[self.fold(text)]
        if self.continuous:
            number = as_number(text.rstrip(","))
            if is_missing(text) or (number is not None and number == as_number(self.given.get("missing"))):
                return ""
            return None if number is None else text.rstrip(",")
        if re.fullmatch(_SET, text):
            inside = _spelled(text[1:-1])
            parts = [self.cell(part) for part in re.findall(r"[^\s,/&]+" if self.spaced else r"[^\s,/&]", inside)]
            return None if None in parts else "" if "" in parts else "&".join(sorted(filter(None, parts)))
        return nexus.unquoted(text) if self.spaced else None


def _spelled(symbols: str) -> str:
    """With each range, such as 0~2, written out."""
    return re.sub(r"(\w)\s*~\s*(\w)", lambda ends: " ".join(map(chr, range(ord(ends[1]), ord(ends[2]) + 1))), symbols)


def _rows(matrix: str, form: _Format, width: int, names: list[str] | None) -> dict[str, list[str]]:
    """Each row's cells by its label. `names` stand in where the rows have no labels."""
    rows: dict[str, list[str]] = {}
    count = 0
    for piece in matrix.split("\n") if form.says("interleave") else [matrix]:
        piece, at = piece.rstrip(), 0
        while at < len(piece):
            if names:
                name, count = names[count % len(names)], count + 1
            elif label := _NAME.match(piece, at):
                name, at = nexus.unquoted(label[1]), label.end()
            row = rows.setdefault(name, [])
            if len(row) == width:
                raise InputError(f"The matrix has the row {name} twice, or with more than {width} values.")
            while len(row) < width and (found := form.pattern.match(piece, at)):
                if (cell := form.cell(found[1])) is None:
                    raise InputError(
                        f"The matrix has {found[1]!r} as value {len(row) + 1} of {name}. Check that the row has "
                        f"{width} values, and FORMAT's DATATYPE, SYMBOLS and MISSING."
                    )
                row.append(cell)
                at = found.end()
            rest_of_line = piece[at:] if form.says("interleave") else piece[at : at + 1]
            if rest_of_line.strip():
                raise InputError(f"The row {name} has more than {width} values. Check NCHAR and FORMAT's DATATYPE.")
    first = next(iter(rows.values()), [])
    for name, row in rows.items():
        if len(row) < width or _SAME in first:
            raise InputError(f"The row {name} of the matrix lacks some of its {width} values.")
        row[:] = [above if cell == _SAME else cell for cell, above in zip(row, first, strict=True)]
    return rows


def _labels(block: nexus.Block) -> tuple[dict[int, str], dict[int, list[str]]]:
    """The characters' names and their states' names, by the character's number. "_" stands for no name."""
    names = dict(enumerate(nexus.words(block.get("charlabels")), 1))
    states = {}
    for command in ("statelabels", "charstatelabels"):
        for number, *rest in nexus.entries(block.get(command)):
            if not number.isdecimal():
                raise InputError(f"Each entry of {command.upper()} must start with a number, not {number!r}.")
            if command == "charstatelabels":
                slash = rest.index("/") if "/" in rest else len(rest)
                names[int(number)], rest = " ".join(rest[:slash]), rest[slash + 1 :]
            states[int(number)] = re.sub("\0/\0", "/", "\0".join(rest)).split("\0") if rest else []
    return {number: name for number, name in names.items() if name.strip("_ ")}, states


def _characters(block: nexus.Block) -> Iterator[tuple[dict[str, str], str, dict[str, str]]]:
    """Each character's cells by taxon, its name, and its states' names by symbol."""
    form, lists = _Format(block), block.taxa()
    names, states = _labels(block)
    size = nexus.settings(block.get("dimensions")).get("nchar", "")
    if not size.isdecimal():
        raise InputError("The matrix needs DIMENSIONS NCHAR=number;")
    unlabelled = form.says("nolabels") or form.given.get("labels", "").lower() == "no"
    if (unlabelled or form.says("transpose")) and len(lists) != 1:
        raise InputError("A matrix with NOLABELS or TRANSPOSE needs one list of TAXLABELS.")
    if form.says("transpose"):
        numbered = [f"{number + 1}" for number in range(int(size))] if unlabelled else None
        rows = _rows(block.get("matrix"), form, len(lists[0]), numbered)
        taxa, columns = lists[0], list(rows.values())
        names = {number: name for number, name in enumerate(rows, 1) if not name.isdecimal()} | names
    else:
        rows = _rows(block.get("matrix"), form, int(size), lists[0] if unlabelled else None)
        positions = nexus.by_position(list(rows), lists)
        taxa = [positions.get(name, name) for name in rows]
        columns = [list(column) for column in zip(*rows.values(), strict=True)]
    for number, column in enumerate(columns, 1):
        named = zip(form.symbols, states.get(number, ()), strict=False)
        labels = {symbol: label.replace("&", "and") for symbol, label in named if label.strip("_ ")}
        yield dict(zip(taxa, column, strict=True)), names.get(number, ""), labels


def matrix_rows(text: str) -> list[list[str]]:
    """A header and a row per taxon. Labelled characters come first, then all as char1, char2, ... in symbols."""
    matrices = [block for block in nexus.blocks(text) if block.kind in ("data", "characters") and block.get("matrix")]
    if not matrices:
        raise InputError("There is no character matrix in it.")
    labelled, numbered = [], []
    for number, (cells, name, labels) in enumerate((one for block in matrices for one in _characters(block)), 1):
        numbered.append((f"char{number}", cells))
        if labels or name not in ("", f"char{number}"):
            worded = {taxon: "&".join(labels.get(one, one) for one in cell.split("&")) for taxon, cell in cells.items()}
            labelled.append((name or f"char{number}_labels", worded))
    columns = labelled + numbered
    return [
        ["species", *(name for name, _ in columns)],
        *(
            [taxon, *(cells.get(taxon, "") for _, cells in columns)]
            for taxon in dict.fromkeys(taxon for _, cells in columns for taxon in cells)
        ),
    ]
