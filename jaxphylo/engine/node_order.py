"""Inner nodes in batches, for passes that hold a function of a continuous value at each node.

Each inner node but the root gets a slot, in a later batch than its children's, and the root's place follows
the slots. Tips stand outside the loop, since their edges have closed forms. Messages are added, so a
polytomy needs no splitting.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxphylo.engine.schedule import bucket

LOG_ZERO = -1e30  # stands for log 0, whose derivatives would be NaN
WIDEST_BATCH = 8  # a batch's work then stays in a CPU's cache
BATCH_MULTIPLE = 4  # similar trees share a program, and few batches run empty


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Branches:
    parent: Any  # the place of the node above
    length: Any
    live: Any  # False for padding

    def masked(self, values: Array) -> Array:
        return jnp.where(self.live.reshape(-1, *[1] * (values.ndim - 1)), values, 0.0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NodeOrder:
    tips: Branches  # (capacity,)
    inner: Branches  # (slots,)
    width: int = field(metadata={"static": True})

    @property
    def slots(self) -> int:
        return len(self.inner.parent)

    def _batched(self, per_slot: Any) -> Any:
        return jax.tree.map(lambda array: array.reshape(-1, self.width, *array.shape[1:]), (self.inner, per_slot))

    def upward(self, carry: Callable[[Array, Any], Array], from_tips: Array, edges: Any, own: Any = 0.0) -> Array:
        """At every place, `own` plus its children's messages. An inner node sends `carry(its sum, its edge)`."""

        def run(sums: Array, batch: Any) -> tuple[Array, None]:
            first, (branches, edge) = batch
            messages = jax.vmap(jax.checkpoint(carry, prevent_cse=False))(
                lax.dynamic_slice_in_dim(sums, first, self.width), edge
            )
            return sums.at[branches.parent].add(branches.masked(messages)), None

        start = jnp.zeros((self.slots + 1, *from_tips.shape[1:])) + own
        start = start.at[self.tips.parent].add(self.tips.masked(from_tips))
        return lax.scan(run, start, (np.arange(0, self.slots, self.width), self._batched(edges)))[0]

    def downward(self, at_root: Array, factor: Array, term: Array) -> Array:
        """At every place, the value that is `factor` times its parent's plus `term`."""

        def run(values: Array, batch: Any) -> tuple[Array, None]:
            first, (branches, (factor, term)) = batch
            return lax.dynamic_update_slice_in_dim(values, factor * values[branches.parent] + term, first, 0), None

        start = jnp.broadcast_to(at_root, (self.slots + 1, *at_root.shape))
        batches = np.arange(0, self.slots, self.width), self._batched((factor, term))
        return lax.scan(run, start, batches, reverse=True)[0]


def _slots(parent: list[int], tips: int) -> tuple[NDArray, int]:
    """The slot of each inner node but the root: deepest first, in the earliest batch with room."""
    depth = [0] * len(parent)
    for node in range(len(parent) - 2, tips - 1, -1):
        depth[node] = depth[parent[node]] + 1
    per_level = (len(parent) - 1 - tips) / max(*depth, 1)
    width = min(WIDEST_BATCH, 2 ** int(np.log2(max(per_level, 1))))
    slot, earliest, filled, first_open = np.zeros(len(parent), int), [0] * len(parent), [0] * len(parent), 0
    for node in sorted(range(tips, len(parent) - 1), key=lambda node: -depth[node]):
        batch = max(earliest[node], first_open)
        while filled[batch] == width:
            batch += 1
        slot[node] = batch * width + filled[batch]
        filled[batch] += 1
        first_open += filled[first_open] == width
        earliest[parent[node]] = max(earliest[parent[node]], batch + 1)
    return slot[tips:-1], width


def order_nodes(parent: NDArray, length: NDArray, tips: int) -> tuple[NodeOrder, NDArray, NDArray]:
    """For a tree numbered tips first and root last: the order, the node of each tip row and of each place.

    Padding repeats the first tip, or the root.
    """
    slot, width = _slots(parent.tolist(), tips)
    slots = (slot.max(initial=0) // (width * BATCH_MULTIPLE) + 1) * width * BATCH_MULTIPLE
    root = len(parent) - 1
    place = np.r_[np.zeros(tips, int), slot, slots]
    at_place = np.full(slots + 1, root)
    at_place[slot] = np.arange(tips, root)
    rows = np.arange(bucket(tips))
    at_row = np.where(rows < tips, rows, 0)

    def branches(nodes: NDArray, live: NDArray) -> Branches:
        return Branches(np.where(live, place[parent[nodes]], slots), np.where(live, length[nodes], 0.0), live)

    order = NodeOrder(branches(at_row, rows < tips), branches(at_place[:-1], at_place[:-1] != root), width)
    return order, at_row, at_place
