"""The error of maximum likelihood on the datasets of the `estimates` study, for release 0.1.0 to run."""

import sys

import jaxphylo as jp
from benchmarks.experiments import TRUTHS, distance, truth_data, truth_points

for seed in range(*map(int, sys.argv[1:])):
    for truth, (_, params) in TRUTHS.items():
        generating, traits = truth_data(truth, seed)
        fit, points = jp.fit(jp.ContinuousMk(generating.tree, traits["x"], traits["y"])), truth_points(traits)
        print(truth, seed, distance(fit.rates(points), generating.rates(params, points), generating.tree), flush=True)
