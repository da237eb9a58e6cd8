"""The optimiser of Suau et al.: an off-policy policy, then gradient ascent."""
