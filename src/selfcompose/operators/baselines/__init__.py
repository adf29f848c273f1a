"""The models that the paper compares itself with, each written from its own paper.

None of them knows the equation. Their default sizes give the parameter counts of the paper's
Table 1 to within 1 %, where it has one. Their papers treat two dimensions, so any default for three
is our own, chosen to keep the model's size of the same order.
"""
