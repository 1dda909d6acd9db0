"""Compose and validate the configuration."""
