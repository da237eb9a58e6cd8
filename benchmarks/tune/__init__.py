"""Studies of tune's default method."""
