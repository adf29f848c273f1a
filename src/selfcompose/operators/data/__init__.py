"""From the arrays in a file to batches of training samples."""
