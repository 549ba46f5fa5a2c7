# cdrop sweep double-mnist
# Table 1 of Morerio et al. (2017): CNN-2 on Double MNIST.
dataset: double-mnist
model: {name: cnn2, init: truncated-normal}
retain: {input: 0.9, conv: 0.75, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-4, betas: [0.95, 0.999]}
train: {epochs: 200, batch_size: 128, eval_every: 500}
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 10
  grid: {model.size_rule: [n, n-theta]}  # our reading: both rows are compared with the unregularized n network
report: {metric: top10}
