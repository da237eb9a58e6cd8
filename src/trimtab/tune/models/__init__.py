"""Response models: what the knobs do to each measure. `interface` is all that the rest of tune knows of them."""
