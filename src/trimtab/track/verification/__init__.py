"""What the steering delivered."""
