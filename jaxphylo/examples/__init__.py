"""Real data that ship with the package. Each folder has its own credit and licence."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from jaxphylo.data.tree import Tree

LIOLAEMID = Path(__file__).parent / "lizards"


def liolaemid() -> tuple["Tree", "pd.DataFrame"]:
    """The tree and traits of 257 lizards (Esquerré et al. 2019): parity_mode, max_altitude and temperature."""
    from jaxphylo.data.tables import read_traits
    from jaxphylo.data.tree_files import read_tree

    return read_tree(LIOLAEMID / "tree.nwk"), read_traits(LIOLAEMID / "traits.csv")
