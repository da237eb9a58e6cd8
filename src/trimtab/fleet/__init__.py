"""Units and knobs: the spec, what is allowed, gathering logs, vendor formats."""
