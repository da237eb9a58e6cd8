"""The experiments of the paper behind `tune`, and its PyTorch twin."""
