# cdrop sweep quickstart
# Four schedules on small, noisy digits. Needs no download.
# With a fifth of its labels wrong, the network has something to overfit, and dropout something to prevent.
dataset: {name: digits, train_size: 1000, test_size: 797, label_noise: 0.2}
model: {name: mlp, depth: 2, width: 128}
retain: {input: 0.9, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 2e-3}
train: {steps: 2000, batch_size: 64, eval_every: 50}
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 8
