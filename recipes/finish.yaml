# Ends a decayed run, given as --init, at the sizes that users train at: 128, 168 and 224 pixels.
steps: 210
batch_size: 48
accumulate: 6
image_size: 224
scales: [0.572, 0.572, 0.75, 1]
crop_area: 0.35
frozen_stages: 1
lr: 0.0005
warmup_steps: 8
seed: 4
