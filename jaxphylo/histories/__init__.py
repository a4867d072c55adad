"""What happened along the tree: simulated forward, or reconstructed from the tips."""
