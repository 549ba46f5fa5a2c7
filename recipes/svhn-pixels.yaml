# cdrop sweep svhn-pixels
# Does dropout on uncentred pixels cancel the gain that Morerio et al. (2017) report on SVHN?
# This is the recipe svhn, with the pixels centred or not, and the input dropped or not.
dataset: {name: svhn, train_size: 6000, test_size: 1000}
model: {name: cnn2, init: truncated-normal}
retain: {input: 0.9, conv: 0.75, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-4, betas: [0.95, 0.999]}
train: {steps: 10000, batch_size: 128, eval_every: 100}
sweep:
  schedules: [none, constant, curriculum]
  seeds: 5
  grid:
    normalize: [false, true]
    retain.input: [0.9, 1]
