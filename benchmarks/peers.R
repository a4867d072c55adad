# Time a peer's likelihood on a chain that the benchmark wrote into a folder.
# Usage: Rscript peers.R PEER FOLDER ROOT. Prints the log-likelihood and the median seconds.
arguments <- commandArgs(trailingOnly = TRUE)
peer <- arguments[1]
root <- arguments[3]
input <- function(name) file.path(arguments[2], name)
suppressMessages(library(phytools))

tree <- reorder(read.tree(input("tree.nwk")), "postorder")
Q <- unname(as.matrix(read.csv(input("generator.csv"), header = FALSE)))
tips <- as.matrix(read.csv(input("tips.csv"), header = FALSE, row.names = 1))[tree$tip.label, , drop = FALSE]
colnames(tips) <- seq_len(ncol(tips))

changes <- Q > 0
rates <- unique(Q[changes])
index <- matrix(0, nrow(Q), ncol(Q))
index[changes] <- match(Q[changes], rates)
prior <- if (root == "flat") rep(1 / nrow(Q), nrow(Q)) else root

likelihood <- switch(peer,
  # The routine behind fitcontMk, fitfnMk, fitmultiBM, fitThresh, fitPagel and bounded_bm's `lik`.
  phytools = function(scale) phytools:::pruning(rates * scale, tree, tips, index, pi = prior),
  castor = function(scale) {
    castor::asr_mk_model(tree, NULL, nrow(Q), tip_priors = tips, transition_matrix = Q * scale, root_prior = "flat",
      include_ancestral_likelihoods = FALSE, reroot = FALSE, check_input = FALSE)$loglikelihood
  }
)

seconds <- c()
# The first call also loads code, so even a slow peer gets a second, and is credited with the quicker.
while (length(seconds) < 2 || sum(seconds) < 1.5 && length(seconds) < 100) {
  started <- Sys.time()
  value <- likelihood(1 + 1e-3 * length(seconds))
  seconds <- c(seconds, as.numeric(Sys.time() - started, units = "secs"))
  if (length(seconds) == 1) first <- value
}
cat(format(as.numeric(first), digits = 15), quantile(seconds, 0.5, type = 1), "\n")
