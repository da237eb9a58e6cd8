"""What a data scientist would build from public libraries, for Trimtab to be compared with."""

NAMES = ("lightgbm", "econml", "d3rlpy", "single", "logged")
