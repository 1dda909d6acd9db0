"""Hydra finds launchers and sweepers only in its own namespace package."""
