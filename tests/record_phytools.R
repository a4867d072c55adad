# Records what phytools gives for the calls in docs/phytools.md. From the repository's root:
#   Rscript tests/record_phytools.R > tests/data/phytools.tsv
suppressMessages(library(phytools))
tree <- read.tree("tests/data/version-1/tree.nwk")
traits <- read.csv("tests/data/version-1/traits.csv", row.names = 1)
column <- function(values) setNames(values, rownames(traits))
x <- column(factor(traits$x))
w <- column(factor(as.integer(traits$count > 2)))
z <- column(factor(pmin(pmax(traits$count, 1), 3)))
y <- column(traits$y)

# A search that is slow is cut short, and its likelihood is recorded with its parameters. levs 0 is the default.
record <- function(call, ..., loglik = logLik, at = function(fit) NULL) {
  set.seed(1)
  capture.output(fit <- eval(as.call(c(as.list(str2lang(call)), list(...)))))
  values <- paste(sprintf("%.12g", at(fit)), collapse = " ")
  cat(call, c(list(...)$levs, 0)[1], sprintf("%.8f", loglik(fit)), values, sep = "\t")
  cat("\n")
}
by_row <- function(Q) unique(Filter(function(rate) rate > 0, t(Q)))
by_class <- function(fit) by_row(unclass(as.Qmatrix(fit))[c(1, 3, 2, 4), c(1, 3, 2, 4)])
dependent <- function(fit) fit$dependent.logL
dependent_rates <- function(fit) by_row(fit$dependent.Q)
cat("call\tlevs\tloglik\tparameters\n")
record("fitMk(tree, z)")
record("fitfnMk(tree, z)", niter = 1, maxit = 1, start = c(0.1, -0.2, 0.5, -0.1, 0.3, 0.4), at = function(fit) fit$par)
record("fitPagel(tree, x, w)", opt.method = "none", rand_start = TRUE, loglik = dependent, at = dependent_rates)
record("fitPagel(tree, x, w, dep.var='x')", opt.method = "none", rand_start = TRUE, loglik = dependent,
       at = dependent_rates)
record("bounded_bm(tree, y)", lik.func = "eigen")
record("fitThresh(tree, x)")
record("fitcontMk(tree, x, y)", levs = 20, parallel = FALSE, maxit = 1, loglik = function(fit) fit$logLik,
       at = function(fit) c(fit$sigsq, fit$q01, fit$B[1], fit$M[1], fit$q10, fit$B[2], fit$M[2]))
record("fitHRM(tree, x)", niter = 1, opt.method = "none", logscale = FALSE, at = by_class)
record("fitHRM(tree, x, corHMM_model=TRUE)", niter = 1, opt.method = "none", logscale = FALSE, at = by_class)
record("fitmultiBM(tree, y, x)", levs = 10, at = function(fit) c(fit$sigsq, fit$rates))
