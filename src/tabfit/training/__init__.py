"""Training batched ensembles through Lightning."""
