"""A log as panel data: unit-days, with the columns that models learn from."""
