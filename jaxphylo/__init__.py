"""Differentiable likelihoods for trait evolution on phylogenies.

`__init__.pyi` lists the public names. They load on first use, so that asking for help does not import JAX.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
