"""A typed table becomes arrays: calendar parts, lags, category codes and scaled numbers."""
