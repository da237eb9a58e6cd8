"""The statistics of a randomised trial."""
