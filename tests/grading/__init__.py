"""A toy task, whole in this folder: the classes are grades in order, and a near miss counts as right."""
