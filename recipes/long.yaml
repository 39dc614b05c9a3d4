# Distillation of open length, mostly on small views, which are cheap. Give --init, and finish from its last/.
steps: 1200
batch_size: 96
scales: [0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.5, 0.75, 0.75, 0.75, 0.75, 0.75, 0.75, 1]
crop_area: 0.15
mixup: 0.1
frozen_stages: 1
lr: 0.003
schedule: constant
warmup_steps: 25
seed: 2
