"""Named models, and the wrapper that speaks the layout of the data they were trained on."""
