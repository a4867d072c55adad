"""Which states each cell of a discrete trait allows. A declared state is always taken as written."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from jaxphylo.data.cells import PADDED, Label, as_label, as_number, is_missing

Weights = dict[Label, float]  # empty where the state is unknown

_BRACKETED = re.compile(r"\{([^{}]+)\}|\(([^()]+)\)|\[([^\[\]]+)\]")
_SEPARATORS = [r"(?i) (?:and/)?or ", "/", r"\|", ";", ",", r"\+"]
_OFTEN_UNKNOWN = {"x", "*", "none", "nil", "u", "inapplicable"}  # as marks among numbers
_DECLARE = "If these are states of their own, list all the states with states= (--states)."
_EITHER = f"could mean either of several states. If so, write them as a&b. {_DECLARE}"
_RUN_TOGETHER = (
    "could be several states run together, as BayesTraits writes them. If so, write them as a&b, or list just the "
    f"single states with states= (--states). {_DECLARE}"
)
_UNKNOWN = (
    f"could mean that the state is unknown. If so, write NA, or name the mark with missing= (--missing). {_DECLARE}"
)


class Unclear(Exception):
    """Its arguments are the labels that have two readings, and the advice."""


def _is_short(label: Label) -> bool:
    return as_number(label) is not None or len(str(label)) == 1


def _spelled_out(text: str) -> list[str] | None:
    """The states in a notation that can mean nothing else: a&b, {01}, (a b), [0,1]."""
    if not (match := _BRACKETED.fullmatch(text)):
        return text.split("&") if "&" in text else None
    inside = "".join(match.groups("")).strip()
    parts = re.split(r"[&/|;,+]| or ", inside)
    return parts if len(parts) > 1 else inside.split()


def _separated(text: str) -> list[Label] | None:
    """The parts of a/b, a+b and the like, which could also be one state's name."""
    for separator in _SEPARATORS:
        parts = [part.strip() for part in re.split(separator, text)]
        if len(parts) > 1 and all(parts):
            return [piece for part in parts for piece in _separated(part) or [as_label(part)]]
    labels = list(map(as_label, text.split()))
    return labels if len(labels) > 1 and all(map(_is_short, labels)) else None


def _characters(label: Label, singles: Collection[Label]) -> list[Label] | None:
    """The states in 01 or AB, if each character is another one of `singles`."""
    parts = list(map(as_label, str(label)))
    return parts if 1 < len(parts) == len(set(parts)) and all(part in singles for part in parts) else None


def _allowed(label: Label, alone: set[Label], declared: Collection[Label], ordered: bool) -> list[Label]:
    text = str(label)
    if label in declared:
        return [label]
    if spelled := _spelled_out(text):
        parts = [as_label(part) for part in spelled]
        # {12} is two states, unless the states themselves have several characters.
        single_characters = all(len(str(one)) == 1 for one in alone)
        if len(parts) == 1 and parts[0] not in alone and (single_characters or PADDED.fullmatch(spelled[0])):
            return list(map(as_label, spelled[0]))
        return parts
    if isinstance(label, str) and (pieces := _separated(text)):
        if alone >= set(pieces) or (alone and all(map(_is_short, pieces))):
            return pieces
        if alone & set(pieces) and not declared:
            raise Unclear([label], _EITHER)
    if (not ordered or isinstance(label, str)) and sorted(text) == list(text):
        return _characters(label, declared) or [label]
    return [label]


def _refuse_unclear(seen: set[Label], ordered: bool) -> None:
    """Labels that would pass for states, though they more likely say something about the other states."""
    words = {label for label in seen if isinstance(label, str)}
    suspect = {"nd"} | (_OFTEN_UNKNOWN if len(seen - words) > 1 else set())
    if marks := [word for word in words if word.lower() in suspect]:
        raise Unclear(marks, _UNKNOWN)
    for word in words:
        parts = [as_label(part) for part in re.split(r"[-–_?~]| and ", word) if part]
        plain = all(map(_is_short, parts)) or "?" in word or " and " in word
        if parts and parts != [word] and plain and seen >= set(parts):
            raise Unclear([word], _EITHER)
    long = [label for label in seen if len(str(label)) > 1]
    counted = ordered or 9 in seen  # so 10 and 12 are just the next numbers
    if long and all(_characters(label, seen) for label in long) and (words or not counted):
        raise Unclear(long, _RUN_TOGETHER)


def _weights(parts: list[Label]) -> Weights:
    """A part may have a probability, as in 9=0.7&10=0.3."""
    weights: Weights = {}
    for part in parts:
        state, _, text = str(part).rpartition("=")
        weight = as_number(text)
        if len(parts) > 1 and state and weight is not None and 0 <= weight <= 1:
            weights[as_label(state)] = weight
        else:
            weights[part] = 1.0
    return weights


def read_states(cells: Iterable[Any], declared: Collection[Label], ordered: bool) -> dict[Label, Weights]:
    """What each cell allows, by the cell's label."""
    labels = set(map(as_label, cells))
    padded = {label: int(label) for label in labels if PADDED.fullmatch(str(label)) and label not in declared}
    one_width = len({len(str(label)) for label in labels if str(label).isdecimal()}) == 1
    # 08, 09 and 10 are numbers wherever numbers are called for.
    numbers = padded if one_width and (ordered or declared) else {}
    alone = set(declared) or {label for label in labels if not (_spelled_out(str(label)) or _separated(str(label)))}
    meanings = {}
    for label in labels:
        parts = _allowed(numbers.get(label, label), alone, declared, ordered)
        unknown = any(is_missing(part) and part not in alone for part in parts)
        meanings[label] = {} if unknown else _weights(parts)
    if not declared:
        _refuse_unclear({state for weights in meanings.values() for state in weights}, ordered)
    return meanings
