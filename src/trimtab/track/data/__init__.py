"""From histories, periods and readings to arrays."""
