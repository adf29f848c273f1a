"""Train-and-Unroll for any task: stages, optimisers, run folders and several processes."""
