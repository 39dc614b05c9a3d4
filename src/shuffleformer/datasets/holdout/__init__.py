"""Which images validate, and which of them a model has trained on."""
