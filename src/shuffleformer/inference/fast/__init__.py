"""Inference-only forms of a network."""
