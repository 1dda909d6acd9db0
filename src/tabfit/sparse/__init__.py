"""Sparse linear models of text and ids: their terms, their solvers, and the choice among them."""
