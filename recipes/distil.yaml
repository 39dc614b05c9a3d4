# Distils a fitted model, given as --init, with a rate that falls to zero.
steps: 450
batch_size: 48
accumulate: 2
lr: 0.005
warmup_steps: 12
seed: 1
