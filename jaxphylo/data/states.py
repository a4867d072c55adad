"""A discrete trait as each tip's likelihood in each state."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from jaxphylo.data.cells import Label as Label
from jaxphylo.data.cells import as_label, as_number
from jaxphylo.data.matching import require_agreement
from jaxphylo.data.state_cells import Unclear, Weights, read_states
from jaxphylo.data.tree import Tree
from jaxphylo.errors import InputError, listing
from jaxphylo.limits import MOST_ORDERED_STATES, MOST_UNORDERED_STATES

_MOST_STATES_SHOWN = 10  # about what one line of a summary holds


@dataclass(frozen=True)
class Discrete:
    name: str
    states: tuple[Label, ...]
    table: NDArray  # (tips, states)
    at_nodes: dict[int, NDArray] = field(default_factory=dict)  # inner node's number -> (states,)

    @property
    def informative(self) -> NDArray:
        """Which tips say anything about their state."""
        return np.ptp(self.table, axis=1) > 0

    def position(self, state: Any) -> int:
        if as_label(state) not in self.states:
            raise InputError(f"{state!r} is not one of the states of {self.name}: {listing(self.states)}.")
        return self.states.index(as_label(state))

    def frame(self, tips: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame(self.table, list(tips), pd.Index(self.states, dtype=object, name=self.name))

    def frame_with_nodes(self, tree: Tree) -> pd.DataFrame:
        """`frame`, and then a row for each constrained inner node."""
        whole = Discrete(self.name, self.states, np.vstack([self.table, *self.at_nodes.values()]))
        return whole.frame([*tree.tips, *(tree.names[node] for node in self.at_nodes)])

    def census(self) -> str:
        """The states with their numbers of tips, in one line. A tip that allows all states alike is missing."""
        possible = self.table > 0
        certain = possible.sum(1) == 1
        counts = possible[certain].sum(0)
        shown = np.arange(len(counts))
        lead = ""
        if len(counts) > _MOST_STATES_SHOWN:
            shown = np.argsort(-counts, kind="stable")[: min(3, np.count_nonzero(counts))]
            lead = (
                f"{len(counts):,} states from {self.states[0]} to {self.states[-1]}, {np.count_nonzero(counts):,} seen"
            )
            lead += ", most often " * bool(len(shown))
        units = [" tip" if counts[state] == 1 else " tips" for state in shown[:1]] + [""] * len(shown)
        found = ", ".join(
            f"{self.states[state]} ({counts[state]:,}{unit})" for state, unit in zip(shown, units, strict=False)
        )
        others = {"missing": (~self.informative).sum(), "ambiguous": (self.informative & ~certain).sum()}
        rest = ", ".join(f"{count:,} {kind}" for kind, count in others.items() if count)
        return f"{self.name}: {lead}{found}" + (f"; {rest}" if rest else "")


def _rows_with(tips: Sequence[str], cells: Sequence[Iterable[Label]], labels: Iterable[Label]) -> str:
    wanted = set(labels)
    return listing(
        f"{tip} ({label})" for tip, cell in zip(tips, cells, strict=False) for label in cell if label in wanted
    )


def _count_states(name: str, tips: Sequence[str], cells: list[Weights], seen: set[Label]) -> list[Label]:
    """Every whole number from the least to the greatest, observed or not."""
    words = {label for label in seen if isinstance(label, str)}
    if words == seen:
        raise InputError(
            f"{name} has named states ({listing(sorted(words))}). Give their order with states= (--states)."
        )
    if odd := {label for label in seen if not isinstance(label, int)}:
        raise InputError(
            f"{name} must hold whole numbers, but has {_rows_with(tips, cells, odd)}. Round or correct them, "
            "write an uncertain count as 2&3, or give the ordered states with states= (--states)."
        )
    least, greatest = min(map(int, seen)), max(map(int, seen))
    if greatest - least >= MOST_ORDERED_STATES:
        raise InputError(
            f"{name} runs from {least:,} to {greatest:,}, which is past the limit of {MOST_ORDERED_STATES:,} ordered "
            f"states. Check {_rows_with(tips, cells, [greatest])} and {_rows_with(tips, cells, [least])}."
        )
    return list(range(least, greatest + 1))


def checked_states(name: str, states: Iterable[Any], ordered: bool) -> tuple[Label, ...]:
    most = MOST_ORDERED_STATES if ordered else MOST_UNORDERED_STATES
    if isinstance(states, str | set) or not isinstance(states, Iterable):
        raise InputError(f"states must be a list of labels in order, not {states!r}.")
    given = states if isinstance(states, Sequence) else list(states)
    if len(given) > most:
        raise InputError(f"{name} has {len(given):,} states, past the limit of {most:,}. Is it the right column?")
    labels = tuple(map(as_label, given))
    if len(set(labels)) < len(labels):
        raise InputError(f"The states of {name} repeat a label: {listing(labels)}.")
    if len(labels) < 2:
        raise InputError(
            f"Only one state occurs in {name} ({listing(labels)}), so no rate can be estimated. To go on "
            "regardless, declare all the states with states= (--states)."
        )
    return labels


def _spelling(label: Label) -> str:
    """The same for Tree, tree. and full-width letters, and for semi-aquatic and semi aquatic."""
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    return re.sub(r"(?<=[^\W\d])[ _-](?=[^\W\d])|(?<=\w)[.,;:*]+$", "", text)


def _allowed_states(
    name: str, tips: Sequence[str], values: list[list[Any]], declared: Sequence[Label], ordered: bool
) -> list[Weights]:
    rows = [list(map(as_label, group)) for group in values]
    try:
        meanings = read_states({label for row in rows for label in row}, set(declared), ordered)
    except Unclear as unclear:
        labels, advice = unclear.args
        raise InputError(f"In {name}, {_rows_with(tips, rows, labels)} {advice}") from None
    groups = [[meanings[label] for label in row if meanings[label]] or [{}] for row in rows]
    require_agreement(name, tips, values, groups, "Keep one row for each, with a&b for either state.")
    return [group[0] for group in groups]


def from_labels(name: str, tips: Sequence[str], values: list[Any], states: Any, kind: str) -> Discrete:
    """`values` holds each tip's cell, None, or a list of the cells in its rows.

    `kind` is "ordered", "unordered" or "binary"; a binary trait may have more states only if declared.
    """
    states = None if states is None else checked_states(name, states, kind == "ordered")
    groups = [value if isinstance(value, list) else [] if value is None else [value] for value in values]
    cells = _allowed_states(name, tips, groups, states or (), kind == "ordered")
    counts = Counter(label for cell in cells for label in cell)
    if states is None:
        if not counts:
            raise InputError(f"{name} has no values for the tips of this tree.")
        if kind == "binary" and len(counts) > 2:
            rare = [label for label, _ in counts.most_common()[2:]]
            raise InputError(
                f"{name} should have two states but has {len(counts)} ({listing(map(repr, counts))}); "
                f"see {_rows_with(tips, cells, rare)}. "
                "Correct them, write an uncertain state as a&b or NA, or declare all states with states= (--states)."
            )
        by_spelling = Counter(map(_spelling, counts))
        if twins := [label for label in counts if by_spelling[_spelling(label)] > 1]:
            raise InputError(
                f"States of {name} differ only in case or punctuation ({listing(twins)}). Use one spelling, or "
                "declare them as distinct with states= (--states)."
            )
        in_order = sorted(counts, key=lambda label: (isinstance(label, str), label))
        states = _count_states(name, tips, cells, set(counts)) if kind == "ordered" and len(counts) > 1 else in_order
    labels = checked_states(name, states, kind == "ordered")
    if unknown := set(counts) - set(labels):
        raise InputError(
            f"{name} has values outside its states ({listing(labels)}): {_rows_with(tips, cells, unknown)}."
        )
    position = {label: index for index, label in enumerate(labels)}
    table = np.zeros((len(tips), len(labels)))
    for row, cell in zip(table, cells, strict=True):
        row[[position[label] for label in cell] or slice(None)] = list(cell.values()) or 1
    return Discrete(name, labels, table)


def from_probabilities(
    name: str, tips: Sequence[str], rows: list[Any], columns: Sequence[Any], states: Any, kind: str
) -> Discrete:
    given = checked_states(name, columns, kind == "ordered")
    if states is None and kind == "ordered" and all(isinstance(label, int) for label in given):
        states = _count_states(name, [], [], set(given))
    labels = given if states is None else checked_states(name, states, kind == "ordered")
    trait = Discrete(name, labels, np.ones((len(tips), len(labels))))
    positions = [trait.position(label) for label in given]
    for tip, target, row in zip(tips, trait.table, rows, strict=True):
        if row is not None:
            values = np.array([as_number(cell) for cell in row], dtype=float)
            if not (((values >= 0) & (values <= 1 + 1e-9)).all() and values.any()):
                raise InputError(f"The state probabilities of {tip} must lie from 0 to 1, and not all be 0: {row}.")
            target[:], target[positions] = 0, values
    return trait
