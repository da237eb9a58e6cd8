"""The method of Suau et al., "Offline Contextual Bandits for Wireless Network Optimization"."""

from trimtab.tune.paper.learner import PaperLearner

fit = PaperLearner.fit
from_archive = PaperLearner.from_archive
