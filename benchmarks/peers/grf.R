# The worker for grf. results.py describes the jobs that arrive on standard input.
library(grf)
library(rpart)

# A quarter of grf's default, so that a thousand cases fit in minutes.
TREE_COUNT <- 500

get_cpu_seconds <- function() sum(proc.time()[c("user.self", "sys.self")])

fit_forest <- function(data, propensity) {
  causal_forest(
    data[, -(1:2)], Y = data[, 2], W = data[, 1],
    W.hat = if (is.nan(propensity)) NULL else propensity,
    num.trees = TREE_COUNT, num.threads = 1, seed = 1
  )
}

compute_holdout_scores <- function(data, propensity) {
  start <- get_cpu_seconds()
  scores <- get_scores(fit_forest(data, propensity))
  list(output = cbind(scores), seconds = get_cpu_seconds() - start)
}

# Each row's leaf and the leaf's effect, from a default rpart tree of the forest's predictions.
fit_surrogate_tree <- function(frame, discovery, min_share) {
  min_leaf_size <- max(7, ceiling(min_share * sum(discovery)))
  control <- rpart.control(minsplit = max(20, 2 * min_leaf_size), minbucket = min_leaf_size,
                           xval = 0)
  tree <- rpart(effect ~ ., frame[discovery, ], control = control)
  effect <- predict(tree, frame)
  tree$frame$yval <- seq_len(nrow(tree$frame))
  cbind(predict(tree, frame), effect)
}

fit_distilled_forest <- function(data, propensity, min_shares) {
  discovery <- !is.na(data[, 2])
  frame <- data.frame(effect = 0, data[, -(1:2)])
  start <- get_cpu_seconds()
  forest <- fit_forest(data[discovery, ], propensity)
  frame$effect[discovery] <- predict(forest)$predictions
  first <- fit_surrogate_tree(frame, discovery, min_shares[1])
  seconds <- get_cpu_seconds() - start
  others <- lapply(min_shares[-1], function(share) fit_surrogate_tree(frame, discovery, share))
  frame$effect[!discovery] <- predict(forest, data[!discovery, -(1:2)], num.threads = 1)$predictions
  list(output = cbind(frame$effect, first, do.call(cbind, others)), seconds = seconds)
}

jobs <- file("stdin", "r")
while (length(line <- readLines(jobs, n = 1)) > 0) {
  job <- strsplit(line, "\t")[[1]]
  path <- job[2]
  numbers <- as.numeric(job[-(1:2)])
  data <- matrix(readBin(path, "double", file.size(path) / 8), ncol = numbers[1], byrow = TRUE)
  result <- switch(job[1],
    grf = fit_distilled_forest(data, numbers[2], numbers[-(1:2)]),
    grf_scores = compute_holdout_scores(data, numbers[2])
  )
  writeBin(as.vector(t(result$output)), path)
  cat(result$seconds, "\n")
  flush(stdout())
}
