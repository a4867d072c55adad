"""The exception for bad input, and help with wording its messages."""

from collections.abc import Iterable


class InputError(ValueError):
    """A tree, table, setting or parameter that cannot be used as given."""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first few items, and count the rest."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}, not {value!r}.")


def require_count(name: str, value: object, least: int = 1, most: float = float("inf")) -> int:
    """Return `value` as a whole number within the limits."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if value.__index__() > most:
        raise InputError(f"{name} is {value:,}, above the limit of {most:,}.")
    return int(value.__index__())


def require_level(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return level
