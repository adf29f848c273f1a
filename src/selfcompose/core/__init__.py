"""The composition loop, metrics, errors and process-level plumbing."""
