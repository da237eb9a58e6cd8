"""The steps around a plan: draft, check, explore, trial, verify and export."""
