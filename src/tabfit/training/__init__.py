"""Training stacks of members through Lightning."""
