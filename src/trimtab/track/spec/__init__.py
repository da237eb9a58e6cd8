"""The spec of track: columns, tariffs, limits and the customers' clock."""
