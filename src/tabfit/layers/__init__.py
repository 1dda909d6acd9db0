"""Parts that the networks are built from."""
