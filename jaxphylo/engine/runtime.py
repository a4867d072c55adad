"""Precision and devices, without changing any of JAX's global settings."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import jax

from jaxphylo.errors import InputError, require_choice

P = ParamSpec("P")
R = TypeVar("R")


def in_float64(function: Callable[P, R]) -> Callable[P, R]:
    """The setting is per thread, so every function that a thread or worker may start in needs this."""

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapper


def find_device(name: str | None) -> tuple[jax.Device, bool]:
    """The device, and whether to make the choices that suit a GPU ("cpu-as-gpu" makes them on a CPU)."""
    if name is None:
        return jax.devices()[0], jax.default_backend() == "gpu"
    require_choice("device", name, ["cpu", "gpu", "cpu-as-gpu"])
    try:
        return jax.devices(name[:3])[0], name.endswith("gpu")
    except RuntimeError:
        raise InputError(
            "JAX finds no GPU. Install the cuda extra on a machine with one, or use the CPU."
        ) from None
