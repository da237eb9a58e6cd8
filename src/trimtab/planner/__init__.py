"""The maths of `tune`, on arrays."""
