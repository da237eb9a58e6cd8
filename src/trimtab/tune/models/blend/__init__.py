"""The default's model: other families' out-of-fold predictions, stacked in the additive model."""
