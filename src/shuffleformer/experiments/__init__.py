"""Measurements: speed beside peers, and the ablations of the paper."""
