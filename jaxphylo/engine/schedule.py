"""Compile a tree to the batches of edges that the engine's loops run.

Every node becomes a row that multiplies two earlier rows and carries the product up its edge. Row 0
is a vector of ones, the next `capacity` rows hold the tips' data, and the nodes follow in running
order. Polytomies are split with zero-length edges, which rescales within them. All shapes depend
only on the size bucket and the batch width, so a similar tree reuses the compiled program.
"""

import heapq
import random
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

UNIT = 0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Schedule:
    left: jax.Array  # (rows,) the two rows that each row multiplies
    right: jax.Array
    parent: jax.Array  # (rows,) the row that uses this one; UNIT for the root
    sibling: jax.Array  # (rows,) the other row that the parent uses
    length: jax.Array  # (rows,) of the edge above
    reach: jax.Array  # (rows,) how many levels the data may force the chain across on that edge
    bounds: jax.Array  # (steps + 1,) the first row of each batch
    steps: jax.Array  # () batches in use
    root: jax.Array  # () the root's row
    capacity: int = field(metadata={"static": True})  # rows for the tips' data
    width: int = field(metadata={"static": True})

    @property
    def rows(self) -> int:
        return self.left.shape[0]


def bucket(count: int) -> int:
    """The next of 35, 70, 140, 350, ...: round sizes lie well inside a bucket."""
    scale = 1
    while 140 * scale < count:
        scale *= 10
    return next(size * scale for size in (35, 70, 140) if size * scale >= count)


def binary_nodes(parent: NDArray, tips: int) -> list[tuple[int, int]]:
    """The two children of each node (-1 for none), with the joints of split polytomies at the end."""
    children: list[list[int]] = [[] for _ in parent]
    for node, above in enumerate(parent[:-1].tolist()):
        children[above].append(node)
    pairs = [(-1, -1)] * len(parent)
    shuffler = random.Random(0)
    for node in range(tips, len(parent)):
        group = children[node]
        if len(group) > 2:
            # A long run of children in one state would underflow the others before the rest is seen.
            shuffler.shuffle(group)
        first = 0
        while len(group) - first > 2:
            group.append(len(pairs))
            pairs.append((group[first], group[first + 1]))
            first += 2
        pairs[node] = (group[first], group[first + 1] if len(group) > 1 else -1)
    return pairs


def depths(pairs: list[tuple[int, int]], root: int) -> tuple[list[int], list[int]]:
    above, depth = [-1] * len(pairs), [0] * len(pairs)
    queue = [root]
    for node in queue:
        for child in pairs[node]:
            if child >= 0:
                above[child], depth[child] = node, depth[node] + 1
                queue.append(child)
    return above, depth


def deepest_first(
    pairs: list[tuple[int, int]], above: list[int], depth: list[int], width: int
) -> tuple[list[int], list[int]]:
    """Deepest ready nodes first, which needs the fewest batches (Hu 1961)."""
    waiting = [(first >= 0) + (second >= 0) for first, second in pairs]
    ready = [(-depth[node], node) for node, count in enumerate(waiting) if count == 0]
    heapq.heapify(ready)
    order, bounds = [], [0]
    while ready:
        for node in [heapq.heappop(ready)[1] for _ in range(min(width, len(ready)))]:
            order.append(node)
            if (user := above[node]) >= 0:
                waiting[user] -= 1
                if waiting[user] == 0:
                    heapq.heappush(ready, (-depth[user], user))
        bounds.append(len(order))
    return order, bounds


def compile_tree(
    parent: NDArray, length: NDArray, tips: int, widest: int, wide: bool = False
) -> tuple[Schedule, NDArray]:
    """The schedule, and the row of each node, for a tree numbered tips first and root last.

    A `wide` one has fewer batches. Fixed loops run every entry of its `bounds`, so that is padded little.
    """
    pairs = binary_nodes(parent, tips)
    nodes, root = len(pairs), len(parent) - 1
    above, depth = depths(pairs, root)
    capacity = bucket(max(tips, (nodes + 1) // 2))
    width = min(widest, 2 ** round(np.log2(max(8, capacity / (3 if wide else 10)))))
    if width * max(depth) > 6 * nodes:  # a deep tree would leave wide batches empty
        width = min(width, 2 if nodes < 4 * max(depth) else 8)
    order, bounds = deepest_first(pairs, above, depth, width)

    first = 1 + capacity
    row = np.full(nodes + 1, UNIT)  # the extra entry is where -1, "none", points
    row[order] = first + np.arange(nodes)
    left, right, user, sibling = np.full((4, first + 2 * capacity + width), UNIT, np.int32)
    left[row[:-1]], right[row[:-1]] = row[np.array(pairs)].T
    left[row[:tips]] = 1 + np.arange(tips)
    for side, other in ((left, right), (right, left)):
        used = np.flatnonzero(side)
        user[side[used]], sibling[side[used]] = used, other[used]
    lengths = np.zeros(len(left))
    lengths[row[:root]] = length[:root]
    steps = len(bounds) - 1
    slots = 8 * int(np.ceil(steps / 8)) if wide else 2 * capacity
    padded = first + np.pad(np.array(bounds, np.int32), (0, slots - steps), mode="edge")
    fields: Any = (
        left,
        right,
        user,
        sibling,
        lengths,
        0 * lengths,
        padded,
        np.int32(steps),
        np.int32(row[root]),
        capacity,
        width,
    )
    schedule = Schedule(*fields)
    return schedule, row[: len(parent)]
