"""Sums of resolvents, Re Σ w (z - tQ)⁻¹ v, by cyclic reduction: for a GPU.

Each round eliminates every other level at once, so a solve is a few wide kernels for each doubling of the levels.
That is about three times the arithmetic of a sweep along them, and the same elimination in another order.

A level's equations are kept as one array, whose columns are [its own states | the level below | the level above |
the right-hand side]. The axes are (phases, columns, levels, systems, nodes, width).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxphylo.engine.generator import Generator, band_of_outer
from jaxphylo.engine.resolvent import Quadrature
from jaxphylo.engine.series import sum_leading


def _product(left: Array, right: Array) -> Array:
    terms = [left[:, phase, None] * right[phase] for phase in range(len(right))]
    return sum(terms[1:], terms[0])


def _padded(values: Array, before: int, after: int) -> Array:
    """With zero levels added, or for a negative count, levels dropped."""
    widths = [(before, after, 0) if axis == 2 else (0, 0, 0) for axis in range(values.ndim)]
    return lax.pad(values, jnp.zeros((), values.dtype), widths)


def _isolated(equations: Array) -> Array:
    """Solved for their own states, whose columns are dropped. The blocks are shifted M-matrices: no pivoting."""
    phases = len(equations)
    for phase in range(phases):
        pivot = equations[phase, 0]
        lead = equations[phase, 1:] * (pivot.conj() * (1 / (pivot.real**2 + pivot.imag**2)))
        chosen = (np.arange(phases) == phase).reshape(-1, *[1] * lead.ndim)
        equations = jnp.where(chosen, lead, equations[:, 1:] - equations[:, :1] * lead)
    return equations


def _solve(equations: Array) -> Array:
    """The states: (phases, 1, levels, ...)."""
    phases, _, levels = equations.shape[:3]
    if levels == 1:
        return _isolated(equations)[:, -1:]

    def every_other(first: int) -> Array:
        return lax.slice_in_dim(equations, first, levels, 2, axis=2)

    kept, gone = every_other(0), _isolated(every_other(1))
    gone, unpaired = lax.optimization_barrier(gone), levels % 2  # solved once, not again in each kernel that uses it
    own, below, above = (kept[:, part * phases : (part + 1) * phases] for part in range(3))
    lower = _product(below, _padded(gone, 1, unpaired - 1))
    upper = _product(above, _padded(gone, 0, unpaired))
    down, up, side = np.s_[:, :phases], np.s_[:, phases:-1], np.s_[:, -1:]
    halved = [own - lower[up] - upper[down], -lower[down], -upper[up], kept[side] - lower[side] - upper[side]]
    even = _solve(lax.optimization_barrier(jnp.concatenate(halved, 1)))
    odd = gone[side] - _product(gone[down], _padded(even, 0, -unpaired))
    odd -= _product(gone[up], _padded(even, -1, 1 - unpaired))
    both = jnp.stack([even, _padded(odd, 0, unpaired)], 3).reshape(phases, 1, -1, *even.shape[3:])
    return lax.optimization_barrier(both[:, :, :levels])


class Reduction:
    """As `Sweeps`, but it keeps no factors: carrying the right-hand side along takes fewer kernels."""

    def __init__(self, generator: Generator, rule: Quadrature, time: Array) -> None:
        self.generator, self.rule, self.time = generator, rule, time

    def _solutions(self, generators: list[Generator], vectors: list[Array]) -> Array:
        """(z - tQ)⁻¹ v for each pair: (phases, levels, systems, nodes, width)."""
        up, down, switch = jax.tree.map(lambda *bands: jnp.stack(bands, -1), *generators)
        phases, levels, systems = up.shape
        identity = np.eye(phases)[:, :, None, None]
        rates = jnp.concatenate([switch, identity * down[:, None], identity * up[:, None], 0 * up[:, None]], 1)
        sides = jnp.stack(vectors, 1).reshape(phases, 1, levels, systems, 1, -1)
        shifts = np.eye(phases, 3 * phases + 1)[..., None, None, None, None] * self.rule.nodes[:, None]
        last = (np.arange(3 * phases + 1) == 3 * phases)[:, None, None, None, None]
        return _solve(shifts + jnp.where(last, sides, -self.time * rates[..., None, None]))[:, 0]

    def _total(self, values: Array) -> Array:
        return sum_leading(jnp.moveaxis((self.rule.weights[:, None] * values).real, -2, 0))

    def apply(self, vectors: Array) -> Array:
        """exp(tQ)·v."""
        return self._total(self._solutions([self.generator], [vectors])).reshape(vectors.shape)

    def pull(self, vectors: Array, cotangents: Array) -> tuple[Array, Generator]:
        """exp(tQ)ᵀ·u, and the derivative of u·exp(tQ)·v by each entry of Q, summed over the edges."""
        solutions = self._solutions([self.generator.transposed(), self.generator], [cotangents, vectors])
        left, right = solutions[:, :, 0], solutions[:, :, 1]
        bands = band_of_outer(self.rule.weights[:, None] * self.time * left, right)
        return self._total(left).reshape(vectors.shape), jax.tree.map(lambda band: band.real.sum((-2, -1)), bands)
