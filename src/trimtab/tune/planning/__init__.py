"""From a response model and the constraints to legal settings."""
