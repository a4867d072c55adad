"""Between values and the coordinates in which optimisers move, or in which priors are bell curves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxphylo.models.parameters import Parameter
from jaxphylo.models.priors import Prior


class Transforms(NamedTuple):
    """Each value is centre + scale·g(z), where g is z, exp(z) or sinh(z). `xp` is NumPy or `jax.numpy`."""

    centre: NDArray
    scale: NDArray
    log: NDArray
    sinh: NDArray

    @classmethod
    def of(cls, items: Sequence[Parameter] | Sequence[Prior]) -> "Transforms":
        kinds = np.array([item.transform for item in items], str)
        centre, scale = np.array([(item.centre, item.scale) for item in items], float).reshape(-1, 2).T
        return cls(centre, scale, kinds == "log", kinds == "sinh")

    def value(self, z: Any, xp: Any = np) -> Any:
        curved = xp.where(self.log | self.sinh, z, 0.0)
        return self.centre + self.scale * xp.where(self.log, xp.exp(curved), xp.where(self.sinh, xp.sinh(curved), z))

    def z(self, values: Any, xp: Any = np) -> Any:
        u = (xp.asarray(values) - self.centre) / self.scale
        return xp.where(self.log, xp.log(xp.maximum(u, 1e-300)), xp.where(self.sinh, xp.arcsinh(u), u))

    def slope(self, z: NDArray) -> NDArray:
        curved = np.where(self.log | self.sinh, z, 0.0)
        return self.scale * np.where(self.log, np.exp(curved), np.cosh(curved))
