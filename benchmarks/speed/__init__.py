"""Speed, side by side with a peer or a baseline. `make bench` runs them all."""
