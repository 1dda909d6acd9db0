"""A typed table becomes the arrays that networks train on."""
