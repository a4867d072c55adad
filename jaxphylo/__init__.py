"""Differentiable likelihoods for trait evolution on phylogenies.

Names load on first use, so that importing the package, or asking for help, does not import JAX.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

_MODULES = {
    "errors": ["InputError"],
    "data.tree": ["Tree", "as_tree"],
    "data.tree_files": ["read_tree", "read_trees"],
    "data.tables": ["read_traits", "write_table"],
    "examples": ["liolaemid"],
    "models.discrete": ["Mk", "OrderedMk", "Pagel"],
    "models.continuous_mk": ["ContinuousMk"],
    "models.diffusions": ["BoundedBM", "FPK", "MultiBM", "MultiOU", "Threshold"],
    "models.priors": ["LogNormal", "Normal"],
    "models.rates.custom": ["rate_function"],
    "models.rates.polynomial": ["Polynomial"],
    "models.rates.smooth": ["Spline"],
    "histories.trees": ["simulate_tree"],
    "histories.simulation": ["simulate"],
    "histories.ancestral": ["ancestral_states", "expected_changes"],
    "histories.maps": ["Maps", "stochastic_maps"],
    "histories.numbering": ["ape_nodes"],
    "results.fits": ["Fit", "Posterior", "fit", "load_fit", "posterior"],
    "results.adequacy": ["adequacy"],
    "inference.journal": ["read_journal"],
    "inference.tree_samples": ["fit_trees"],
    "inference.comparison": ["compare"],
    "inference.resampling": ["bootstrap", "bootstrap_test"],
    "results.correlation": ["correlation_test"],
    "results.pagel": ["pagel_test"],
    "results.tree_tests": ["association_on_trees"],
    "report.rate_plots": ["plot_rates", "plot_convergence"],
    "report.tree_plots": ["plot_ancestral", "plot_facing", "plot_history"],
    "report.export": ["to_ete3", "write_nexus", "write_simmap", "write_tree"],
    "report.change_plots": ["plot_changes"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxphylo' has no attribute {name!r}")
    return getattr(import_module(f"jaxphylo.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
