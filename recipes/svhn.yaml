# cdrop sweep svhn
# Table 1 of Morerio et al. (2017): CNN-2 on part of SVHN.
dataset: {name: svhn, train_size: 6000, test_size: 1000}  # which images is our choice
model: {name: cnn2, init: truncated-normal}
retain: {input: 0.9, conv: 0.75, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-4, betas: [0.95, 0.999]}
train: {steps: 10000, batch_size: 128, eval_every: 100}  # the length is our choice
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 10
  grid: {model.size_rule: [n, n-theta]}  # our reading: both rows are compared with the unregularized n network
report: {metric: top10}
