# The first of the runs that made the packaged weights. docs/pretraining.md has the commands.
donor: hf-hub:microsoft/swin-tiny-patch4-window7-224
image_size: 112
crop_area: 0.25
fit_views: 6144
steps: 64
batch_size: 32
frozen_stages: 2
lr: 0.004
schedule: linear
warmup_steps: 4
eval_every: 64
seed: 0
