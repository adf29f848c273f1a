"""Reading, writing, generating and batching arrays."""
