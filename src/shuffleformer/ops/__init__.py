"""Tensor functions: each fast form beside the literal one that it equals."""
