# cdrop sweep cifar10
# Table 1 of Morerio et al. (2017): CNN-1 on CIFAR-10.
dataset: cifar10
model: {name: cnn1, init: truncated-normal}
retain: {input: 0.9, conv: 0.75, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-4, betas: [0.95, 0.999]}
train: {epochs: 150, batch_size: 128, eval_every: 100}  # the length is our choice
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 10
report: {metric: top10}
