# cdrop sweep emnist-cnn
# The EMNIST study: small convolutional networks.
# Our reading: the study's one dense layer is the output layer.
dataset: {name: emnist, val_size: 11.35%}  # our choice: 12,800 of the training file, and the test file whole
model: {name: small-cnn, maps: [10, 10], init: fan-in-normal}
retain: {input: 1, conv: 1}  # 1 − the study's r
schedule: constant
optimizer: {name: adam, lr: 0.001, betas: [0.9, 0.999]}
train: {epochs: 100, batch_size: 100, eval_every: 1ep}
sweep:
  schedules: [constant]
  seeds: 3  # our choice
  grid:
    model.maps: [[1], [3], [5], [7], [9], [10], [5, 10], [10, 10]]
    model.activation: [relu, elu, selu]
report: {metric: peak-val}
