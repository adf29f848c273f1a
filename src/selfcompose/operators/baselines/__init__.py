"""The models that the paper compares itself with, each written from its own paper."""
