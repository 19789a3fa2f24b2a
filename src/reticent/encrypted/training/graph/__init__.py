"""A training step as a graph of polynomial operations. It knows nothing of slots or levels."""
