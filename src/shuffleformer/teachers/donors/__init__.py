"""The models that a ShuffleFormer can inherit its weights from, and go on learning from."""
