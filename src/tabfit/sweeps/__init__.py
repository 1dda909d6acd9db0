"""Group trials into stacks, and run them here or on a cluster."""
