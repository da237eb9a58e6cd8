"""Set the controls of large systems from their own data: see `trimtab.tune` and `trimtab.track`."""
