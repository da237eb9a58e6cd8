"""The nightly loop of `tune step`: watch, learn, move and explore."""
