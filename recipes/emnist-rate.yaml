# cdrop sweep emnist-rate
# The EMNIST study: the learning rate under heavy dropout.
# Our reading: the study counts the output layer in its depth, so its 6 is depth 5 here.
dataset: {name: emnist, val_size: 11.35%}  # our choice: 12,800 of the training file, and the test file whole
model: {name: mlp, depth: 5, width: 200, init: fan-in-normal}
retain: {input: 0.5, fc: 0.5}  # 1 − the study's r
schedule: constant
optimizer: {name: sgd, lr: 0.1}
train: {epochs: 300, batch_size: 100, eval_every: 1ep}
sweep:
  schedules: [constant]
  seeds: 3  # our choice
  grid:
    optimizer.lr: [0.006, 0.01, 0.1]
    model.activation: [relu, elu, selu]
report: {metric: final-val}
