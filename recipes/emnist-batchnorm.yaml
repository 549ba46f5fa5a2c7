# cdrop sweep emnist-batchnorm
# The EMNIST study: batch norm before or after the activation.
# Our reading: the study counts the output layer in its depth, so its 6 is depth 5 here.
dataset: {name: emnist, val_size: 11.35%}  # our choice: 12,800 of the training file, and the test file whole
model: {name: mlp, depth: 5, width: 100, init: fan-in-normal}
retain: {input: 0.9, fc: 0.9}  # 1 − the study's r
schedule: constant
optimizer: {name: adam, lr: 0.001, betas: [0.9, 0.999]}
train: {epochs: 100, batch_size: 100, eval_every: 1ep}
sweep:
  schedules: [constant]
  seeds: 3  # our choice
  grid:
    model.activation: [relu, elu, selu]
    retain.input, retain.fc: [1, 0.9]
    model.depth: [5, 9]
    model.batch_norm: [none, before, after]
report: {metric: final-val}
