# cdrop sweep mnist-mlp
# Table 1 of Morerio et al. (2017): an MLP on MNIST.
dataset: mnist
model: {name: mlp, depth: 2, width: 2000, init: truncated-normal}  # our reading of "three layers"
retain: {input: 0.8, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-4, betas: [0.95, 0.999]}
train: {epochs: 150, batch_size: 128, eval_every: 100}  # the length is our choice
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 10
report: {metric: top10}
