"""The works that methods paragraphs cite. A sentence cites one by its key, as in "Pagel 1994" or "Pagel (1994)"."""

import re
from typing import NamedTuple


class Work(NamedTuple):
    authors: str
    title: str
    journal: str
    pages: str  # with the volume


_SYSTEMATIC_BIOLOGY = "Systematic Biology"
WORKS = {
    "Akaike 1974": Work(
        "Akaike, H.",
        "A new look at the statistical model identification",
        "IEEE Transactions on Automatic Control",
        "19: 716–723",
    ),
    "Beaulieu et al. 2013": Work(
        "Beaulieu, J. M., B. C. O'Meara and M. J. Donoghue",
        "Identifying hidden rate changes in the evolution of a binary morphological character: the evolution of plant "
        "habit in campanulid angiosperms",
        _SYSTEMATIC_BIOLOGY,
        "62: 725–737",
    ),
    "Boucher & Démery 2016": Work(
        "Boucher, F. C. and V. Démery",
        "Inferring bounded evolution in phenotypic characters from phylogenetic comparative data",
        _SYSTEMATIC_BIOLOGY,
        "65: 651–661",
    ),
    "Boucher et al. 2018": Work(
        "Boucher, F. C., V. Démery, E. Conti, L. J. Harmon and J. Uyeda",
        "A general model for estimating macroevolutionary landscapes",
        _SYSTEMATIC_BIOLOGY,
        "67: 304–319",
    ),
    "Cornuet et al. 2012": Work(
        "Cornuet, J.-M., J.-M. Marin, A. Mira and C. P. Robert",
        "Adaptive multiple importance sampling",
        "Scandinavian Journal of Statistics",
        "39: 798–812",
    ),
    "Felsenstein 1981": Work(
        "Felsenstein, J.",
        "Evolutionary trees from DNA sequences: a maximum likelihood approach",
        "Journal of Molecular Evolution",
        "17: 368–376",
    ),
    "Felsenstein 1985": Work(
        "Felsenstein, J.", "Phylogenies and the comparative method", "American Naturalist", "125: 1–15"
    ),
    "Felsenstein 2005": Work(
        "Felsenstein, J.",
        "Using the quantitative genetic threshold model for inferences between and within species",
        "Philosophical Transactions of the Royal Society B",
        "360: 1427–1434",
    ),
    "FitzJohn et al. 2009": Work(
        "FitzJohn, R. G., W. P. Maddison and S. P. Otto",
        "Estimating trait-dependent speciation and extinction rates from incompletely resolved phylogenies",
        _SYSTEMATIC_BIOLOGY,
        "58: 595–611",
    ),
    "Hansen 1997": Work(
        "Hansen, T. F.",
        "Stabilizing selection and the comparative analysis of adaptation",
        "Evolution",
        "51: 1341–1351",
    ),
    "Huelsenbeck et al. 2003": Work(
        "Huelsenbeck, J. P., R. Nielsen and J. P. Bollback",
        "Stochastic mapping of morphological characters",
        _SYSTEMATIC_BIOLOGY,
        "52: 131–158",
    ),
    "Lewis 2001": Work(
        "Lewis, P. O.",
        "A likelihood approach to estimating phylogeny from discrete morphological character data",
        _SYSTEMATIC_BIOLOGY,
        "50: 913–925",
    ),
    "Maddison & FitzJohn 2015": Work(
        "Maddison, W. P. and R. G. FitzJohn",
        "The unsolved challenge to phylogenetic correlation tests for categorical characters",
        _SYSTEMATIC_BIOLOGY,
        "64: 127–136",
    ),
    "Mayrose et al. 2010": Work(
        "Mayrose, I., M. S. Barker and S. P. Otto",
        "Probabilistic models of chromosome number evolution and the inference of polyploidy",
        _SYSTEMATIC_BIOLOGY,
        "59: 132–144",
    ),
    "O'Meara et al. 2006": Work(
        "O'Meara, B. C., C. Ané, M. J. Sanderson and P. C. Wainwright",
        "Testing for different rates of continuous trait evolution using likelihood",
        "Evolution",
        "60: 922–933",
    ),
    "Pagel 1994": Work(
        "Pagel, M.",
        "Detecting correlated evolution on phylogenies: a general method for the comparative analysis of discrete "
        "characters",
        "Proceedings of the Royal Society B",
        "255: 37–45",
    ),
    "Revell 2024": Work(
        "Revell, L. J.",
        "phytools 2.0: an updated R ecosystem for phylogenetic comparative methods (and other things)",
        "PeerJ",
        "12: e16505",
    ),
    "Vehtari et al. 2024": Work(
        "Vehtari, A., D. Simpson, A. Gelman, Y. Yao and J. Gabry",
        "Pareto smoothed importance sampling",
        "Journal of Machine Learning Research",
        "25(72): 1–58",
    ),
    "Yang 1994": Work(
        "Yang, Z.",
        "Maximum likelihood phylogenetic estimation from DNA sequences with variable rates over sites: approximate "
        "methods",
        "Journal of Molecular Evolution",
        "39: 306–314",
    ),
}


def citations(text: str) -> list[str]:
    """The keys of the works that the text cites, in alphabetical order."""
    plain = re.sub(r"(?:'s|,)? \(?(?=\d{4})", " ", text.replace(" and ", " & "))
    return sorted(key for key in WORKS if key in plain)
