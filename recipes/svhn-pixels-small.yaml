# cdrop sweep svhn-pixels-small
# svhn-pixels for a CPU: a smaller network, started and trained so that it learns in a fifth of the steps.
dataset: {name: svhn, train_size: 6000, test_size: 2000}
model: {name: cnn1, init: he-normal}
retain: {input: 0.9, conv: 0.75, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 4e-4, betas: [0.95, 0.999]}
train: {steps: 2000, batch_size: 128, eval_every: 100}
sweep:
  schedules: [none, constant]
  seeds: 3
  grid:
    normalize: [false, true]
    retain.input: [0.9, 1]
