"""One file per backbone: its block, and the typed config that builds it."""
