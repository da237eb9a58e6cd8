"""The maths of `track`, on arrays."""
