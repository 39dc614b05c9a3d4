"""Plots, the HTML page and TensorBoard events, from plain results."""
