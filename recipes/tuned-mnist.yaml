# cdrop sweep tuned-mnist && cdrop report --tuned
# Each schedule at its own best retain probability, in about half an hour on two AVX2 cores.
# Every setting is our choice.
dataset: {name: mnist, train_size: 12000, val_size: 2000}
normalize: true
model: {name: mlp, depth: 2, width: 256}
retain: {input: 0.8, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adamw, lr: 2e-3, lr_schedule: cosine, warmup: 5%}
train: {epochs: 40, batch_size: 128, eval_every: 2ep}
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 5
  grid:
    retain.input: [0.2, 0.35, 0.5, 0.65, 0.8, 0.9]
    retain.fc: [0.7, 0.9, 1]
