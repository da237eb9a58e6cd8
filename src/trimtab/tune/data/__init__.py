"""From a log and its side files to arrays."""
