"""Deciding what a table's columns are for, and which of its rows can be learnt from."""
