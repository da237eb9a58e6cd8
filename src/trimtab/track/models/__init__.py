"""Models of the load and of its response to tariffs."""
