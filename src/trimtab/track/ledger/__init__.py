"""What was decided, sent and read in every period, and the file that keeps it."""
