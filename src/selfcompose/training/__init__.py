"""Train-and-Unroll: stages, losses, optimisers and resuming."""
