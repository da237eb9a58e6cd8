"""Learn from a fleet's logs which settings each unit should run."""
