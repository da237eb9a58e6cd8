"""Tariffs and load: the spec, what is allowed, gathering histories, vendor formats."""
