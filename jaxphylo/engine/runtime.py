"""Precision and devices, without changing any of JAX's global settings."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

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


# For programs of many small loops on a CPU: a third less compile time, and no threads for tiny tasks.
_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


@cache
def _compiler_options() -> dict[str, Any]:
    """XLA drops options between releases, and refuses those that it does not know."""
    for options in (_CPU_OPTIONS, dict(list(_CPU_OPTIONS.items())[1:])):
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(abs).lower(0.0).compile(options)
            return options
    return {}


def program(function: Callable[..., Any], static_argnums: tuple[int, ...] = ()) -> Any:
    """`jax.jit` in float64 with our compiler options, which JAX allows only outside all other transformations.

    The result's `prepare` takes the same arguments, and compiles without running.
    """
    compiled = cache(lambda: jax.jit(function, static_argnums=static_argnums, compiler_options=_compiler_options()))
    run: Any = in_float64(wraps(function)(lambda *args: compiled()(*args)))
    run.prepare = in_float64(lambda *args: compiled().lower(*args).compile())
    return run


def find_device(name: str | None) -> tuple[jax.Device, bool]:
    """The device, and whether to make the choices that suit a GPU ("cpu-as-gpu" makes them on a CPU)."""
    if name is None:
        (device,) = jax.device_put(0).devices()  # wherever `jax.default_device` sends it
        return device, device.platform == "gpu"
    require_choice("device", name, ["cpu", "gpu", "cpu-as-gpu"])
    try:
        return jax.devices(name[:3])[0], name.endswith("gpu")
    except RuntimeError:
        raise InputError("JAX finds no GPU. Install the cuda extra on a machine with one, or use the CPU.") from None


def is_tracing(values: Any) -> bool:
    """Whether a caller's transformation is at work, on these values or (as `jit` can be) around them."""
    return any(
        isinstance(leaf, jax.core.Tracer)
        for leaf in [*jax.tree.leaves(values), jax.lax.stop_gradient(jax.device_put(0))]
    )
