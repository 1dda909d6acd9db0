"""Time series in a long table: which rows form a series, and the calendar that they follow."""
