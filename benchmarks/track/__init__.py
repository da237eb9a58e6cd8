"""Benchmarks of `track` on the London data in TRIMTAB_DATA."""
