# Inherits from the donor, and all but skips the distillation. docs/pretraining.md has the commands.
fit_views: 3072
steps: 1
batch_size: 8
lr: 0.0001
