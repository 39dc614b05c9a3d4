# Lowers the rate of a long.yaml run to zero.
image_size: 112
steps: 750
eval_every: 250
batch_size: 64
frozen_stages: 1
lr: 0.006
schedule: linear
seed: 2
