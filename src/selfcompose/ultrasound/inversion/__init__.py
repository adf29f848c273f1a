"""Full-waveform inversion: from what a ring of elements recorded to a map of sound speed."""
