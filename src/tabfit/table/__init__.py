"""A file or DataFrame becomes a typed table, with a role for each column and a split."""
