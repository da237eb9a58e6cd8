"""Split customers across tariffs so that load follows a target."""
