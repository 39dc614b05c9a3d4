# Lowers the rate of a long run, whose last/ is given as --init, on larger crops than that run had.
steps: 1600
batch_size: 96
accumulate: 2
scales: [0.5, 0.5, 0.75, 0.75, 0.75, 0.75, 0.75, 1]
crop_area: 0.2
mixup: 0.1
frozen_stages: 1
lr: 0.0025
warmup_steps: 12
seed: 3
