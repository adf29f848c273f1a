"""Ultrasound tomography: simulating the waves, and imaging from what a scanner records."""
