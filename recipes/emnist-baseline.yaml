# cdrop sweep emnist-baseline
# The EMNIST study: depth, activation and initialization.
# Our reading: the study counts the output layer in its depth, so its 6 is depth 5 here.
dataset: {name: emnist, val_size: 11.35%}  # our choice: 12,800 of the training file, and the test file whole
model: {name: mlp, depth: 5, width: 100, init: fan-in-normal}
retain: {input: 1, fc: 1}  # 1 − the study's r
schedule: constant
optimizer: {name: sgd, lr: 0.006}
train: {epochs: 100, batch_size: 100, eval_every: 1ep}
sweep:
  schedules: [constant]
  seeds: 3  # our choice
  grid:
    model.depth: [1, 3, 5, 7, 9]
    model.init: [fan-in-normal, fan-in-uniform, glorot-normal, glorot-uniform, he-normal]
    model.activation: [relu, leaky-relu, elu, selu]
report: {metric: [final-val, val-loss]}
