"""Users' own rate functions."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxphylo.errors import InputError
from jaxphylo.models.parameters import Parameter, Scales
from jaxphylo.models.rates.base import CORNER_SOFTENING, Context, Rate
from jaxphylo.models.rates.polynomial import cut_at_zero


@dataclass(frozen=True)
class Custom(Rate):
    """A user's function of y and named parameters, with negative values cut to 0."""

    function: Callable[..., Array]
    kinds: tuple[tuple[str, str], ...] = ()
    softening = CORNER_SOFTENING

    def __post_init__(self) -> None:
        if unknown := set(dict(self.kinds)) - set(self._arguments()):
            raise InputError(f"The rate function {self.label} has no parameter {', '.join(sorted(unknown))}.")

    @property
    def label(self) -> str:
        return getattr(self.function, "__name__", "custom")

    def _arguments(self) -> dict[str, float | None]:
        arguments = list(inspect.signature(self.function).parameters.values())[1:]
        if not arguments or any(item.kind in (item.VAR_KEYWORD, item.VAR_POSITIONAL) for item in arguments):
            raise InputError("A rate function takes the trait first, then each parameter by name: f(y, a, b).")
        return {item.name: None if item.default is item.empty else item.default for item in arguments}

    def parameters(self, scales: Scales) -> list[Parameter]:
        kinds = dict(self.kinds)
        return [scales.parameter(name, kinds.get(name, "real"), start) for name, start in self._arguments().items()]

    def at(self, values: Array, y: Array, context: Context) -> Array:
        rates = self.function(y, **dict(zip(self._arguments(), values, strict=True)))
        return cut_at_zero(jnp.broadcast_to(rates, y.shape), context)


def rate_function(**kinds: str) -> Callable[[Callable[..., Array]], Callable[..., Array]]:
    """Say what each parameter of your function is, so that it gets bounds, starts and a prior in the data's units.

    Args:
        **kinds: by parameter: "rate", "location", "width" or "slope" (the last three in the trait's units), "positive",
            or "real" (the default).
    """

    def declare(function: Any) -> Callable[..., Array]:
        function.parameter_kinds = tuple(kinds.items())
        return function

    return declare
