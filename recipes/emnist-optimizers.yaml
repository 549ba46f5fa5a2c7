# cdrop sweep emnist-optimizers
# The EMNIST study: Adam, RMSProp and SGD.
# Our reading: the study counts the output layer in its depth, so its 6 is depth 5 here.
dataset: {name: emnist, val_size: 11.35%}  # our choice: 12,800 of the training file, and the test file whole
model: {name: mlp, depth: 5, width: 100, init: fan-in-normal}
retain: {input: 1, fc: 1}  # 1 − the study's r
schedule: constant
optimizer: {name: adam, lr: 0.001, betas: [0.9, 0.999]}
train: {epochs: 100, batch_size: 100, eval_every: 1ep}
sweep:
  schedules: [constant]
  seeds: 3  # our choice
  grid:
    optimizer:
      - {name: adam, lr: 0.001, betas: [0.9, 0.999]}
      - {name: rmsprop, lr: 0.001, decay: 0.999}
      - {name: sgd, lr: 0.006}
    model.depth: [5, 9]
    model.activation: [relu, elu, selu]
report: {metric: discounted}
