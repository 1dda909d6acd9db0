"""Roles, features, network and intervals as one object that predicts from raw rows."""
