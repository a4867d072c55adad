"""The manual's R page runs as written, and R sees the same nodes and maps. Set RSCRIPT to run it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cases import command

PAGE = Path(__file__).parents[1] / "docs/r.md"
CHECKS = """
same <- function(a, b) stopifnot(isTRUE(all.equal(as.numeric(a), as.numeric(b), tolerance = 1e-7)))
stopifnot(fit$converged, estimates["b_f"] < 0)
pairs <- strsplit(inner$label, "|", fixed = TRUE)
same(inner$ape_node, sapply(pairs, getMRCA, phy = tree))
same(states$ape_node, jp$ancestral_states(fit, ape = TRUE)$ape_node)
turned <- read.tree(text = write.tree(ladderize(tree)))
same(jp$ape_nodes(model$tree, turned)[!states$is_tip], sapply(pairs, getMRCA, phy = turned))
same(states[states$is_tip, "P(V)"], traits[states$label[states$is_tip], "parity_mode"] == "V")

gaps <- transform(traits, parity_mode = factor(parity_mode))[-(1:20), ]
gaps$parity_mode[1] <- gaps$temperature[2] <- NA
pruned <- jp$ContinuousMk(tree, gaps["parity_mode"], gaps[c("temperature", "max_altitude")], unmatched = "prune")
stopifnot(identical(pruned$states, c("O", "V")), sum(is.na(pruned$predictors[[1]]$values)) == 1)
kept <- seq(pruned$tree$n_tips + 1, pruned$tree$n_nodes)
pairs <- strsplit(pruned$tree$labels[kept], "|", fixed = TRUE)
same(jp$ape_nodes(pruned$tree, tree)[kept], sapply(pairs, getMRCA, phy = tree))

jp$write_simmap(maps, "maps.nwk")
totals <- maps$totals()
for (read in list(mapped, phytools::read.simmap("maps.nwk", format = "phylip"))) {
  found <- summary(read)
  same(found$count[, c("O,V", "V,O", "N")], as.matrix(totals[1:3]))
  same(found$times[, c("O", "V")], as.matrix(totals[4:5]))
  stopifnot(phytools::getStates(read[[1]], "tips")[tree$tip.label] == traits[tree$tip.label, "parity_mode"])
  same(cophenetic(read[[1]])[tree$tip.label, tree$tip.label], cophenetic(tree))
}
cat("all checked")
"""


@pytest.mark.skipif(not os.environ.get("RSCRIPT"), reason="RSCRIPT does not name R's Rscript")
def test_the_round_trip(tmp_path):
    command("example", tmp_path / "lizards")
    blocks = re.findall(r"```r\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "page.R").write_text("\n".join([*blocks, CHECKS]), encoding="utf-8")
    env = os.environ | {"RETICULATE_PYTHON": sys.executable}
    ran = subprocess.run([os.environ["RSCRIPT"], "page.R"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ran.stdout.endswith("all checked"), ran.stderr
    assert "ContinuousMk fit of parity_mode and temperature on 257 tips" in ran.stdout
