"""Files: reading and writing arrays, text tables, checkpoints and pictures."""
