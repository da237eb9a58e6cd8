"""From a load model and an objective to shares."""
