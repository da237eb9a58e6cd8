"""The bootstrap ensemble of Suau et al., 'Offline Contextual Bandits for Wireless Network Optimization'."""
