# cdrop sweep caltech256
# Table 1 of Morerio et al. (2017): CNN-2 on Caltech-256.
dataset: {name: caltech256, image_size: 128, train_size: 50/class, test_size: 20/class}  # which images is our choice
model: {name: cnn2, init: truncated-normal}
retain: {input: 0.9, conv: 0.75, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-4, betas: [0.95, 0.999]}
train: {steps: 20000, batch_size: 128, eval_every: 100}  # the length is our choice
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 10
report: {metric: top10}
