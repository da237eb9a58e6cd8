"""An empirical-Bayes mixed model of one measure, with curves of the knobs and of their pairs."""
