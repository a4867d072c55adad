"""A discrete trait whose rates depend on a continuous one that follows Brownian motion.

The grid method is from Boucher & Démery (2016), and the sigmoidal model from L. J. Revell.
"""

from typing import Any, Self

import numpy as np

from jaxphylo.data.states import Discrete
from jaxphylo.engine.runtime import in_float64
from jaxphylo.errors import InputError, require_count
from jaxphylo.models.base import Params, Survey
from jaxphylo.models.discrete import curve_title, hidden_title
from jaxphylo.models.grid import CORE_SHARE, enough_levs
from jaxphylo.models.grid_kernels import CorrectedKernel, ExactKernel
from jaxphylo.models.gridded import GriddedModel
from jaxphylo.models.kernels import Kernel
from jaxphylo.models.switching import add_mk_rates, add_transitions


class ContinuousMk(GriddedModel):
    """y follows Brownian motion at rate `sig2`, and x changes at rates that are functions of y.

    `rate` is a name, a function, a (forward, backward) pair, or a dict {(from, to): rate} of the allowed
    changes. More than two states need `states` or that dict. `error` is y's standard error: per tip, one
    number, or "estimate". `classes=2` with constant rates is the hidden-rate null.
    """

    discrete: Discrete
    binned_stretch = 1.5
    tolerance = 0.02
    survey_levs = 32
    tip_order = 1
    continuous_ignores_discrete = True
    kernel_type = CorrectedKernel

    def __init__(
        self,
        tree: Any,
        discrete: Any = None,
        continuous: Any = None,
        *,
        rate: Any = "sigmoid",
        degree: Any = 2,
        levs: int | str = "auto",
        scheme: str = "corrected",
        root: Any = "mle",
        states: Any = None,
        classes: int = 1,
        error: Any = None,
        unmatched: str = "error",
        device: str | None = None,
    ) -> None:
        super().__init__(locals(), "discrete", "continuous")
        self.discrete = self.data.discrete(states, "unordered" if isinstance(rate, dict) else "binary")
        self.classes = require_count("classes", classes, 1, 4)
        self._read_continuous()
        self._add_variance("sig2")
        if self.classes == 1:
            self.switching = add_transitions(self.declared, rate, degree, self.discrete)
        elif rate == "constant":
            self.switching = add_mk_rates(self.declared, "ARD", self.states, self.classes)
        else:
            raise InputError('Hidden classes need rate="constant".')
        self.title = curve_title(self.declared) + hidden_title(self.classes)
        self.axis = self.continuous.name if self.continuous else "y"
        self._finish()

    def _auto_levs(self) -> int:
        width = np.ptp(self.span) / CORE_SHARE
        return enough_levs(max(96, 2 * width / self._short_edge_spread(0.1)), 512)

    def _corrected(self, levs: int) -> CorrectedKernel:
        return self._on_grid(self._grid(levs), summary=self.summary, alone=None)

    def _build_kernel(self) -> Kernel:
        if self.scheme == "binned":
            return super()._build_kernel()
        kernel = self._corrected(len(self.grid.points))
        return ExactKernel(kernel, self._corrected(4)) if self._is_exact else kernel

    @property
    def _is_exact(self) -> bool:
        """Rates that ignore y make p(x | y) the same on every grid."""
        return self.switching.constant and self.scheme == "corrected"

    @in_float64
    def survey(self, fixed: Params) -> Survey:
        if self._is_exact or (self.scheme == "binned" and len(self.grid.points) <= 50):
            return Survey(self.kernel, {})
        if self.scheme == "binned":
            return self.replace(scheme="corrected", levs=self.survey_levs).survey(fixed)
        kernel = self._rough(self._corrected(min(self.survey_levs, len(self.grid.points))))
        if "error" in self.names:
            return Survey(kernel, {})
        # y alone nearly settles sig2, and holding it saves one of the two prunings.
        held = {"sig2": fixed.get("sig2", self.sig2)}
        return Survey(kernel.holding_motion(np.full(len(self.names), float(held["sig2"]))), held)

    def finer(self) -> Self | None:
        return None if self._is_exact else super().finer()
