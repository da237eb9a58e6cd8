"""Reading and writing tables and specs."""
