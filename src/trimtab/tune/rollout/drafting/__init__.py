"""A first spec, guessed from the columns of a log and its side files."""
