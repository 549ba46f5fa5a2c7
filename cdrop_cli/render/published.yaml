# The figures that the two studies and nanoGPT print, by the name of the recipe that reproduces them.
# Table 1 of Morerio et al.: `none` is top10 in percent, and the other schedules are differences from it.
# A figure that was unreadable in our copy is left out; the curriculum figures marked † follow from the printed boost.
mnist-mlp:
  metric: top10
  note: The paper does not give this run's length.
  rows: [{none: "98.67", constant: "+0.38", anti: "+0.04", curriculum: "+0.36† (-5.3%)"}]
mnist-cnn:
  metric: top10
  rows: [{none: "99.25", constant: "+0.15", anti: "-0.05", curriculum: "+0.18† (20.0%)"}]
double-mnist:
  metric: top10
  rows:
    - {when: {model.size_rule: n}, constant: "+1.42", anti: "+0.73", curriculum: "+2.35 (65.5%)"}
    - {when: {model.size_rule: n-theta}, constant: "+0.87", anti: "+0.53", curriculum: "+1.11† (27.6%)"}
svhn:
  metric: top10
  note: The paper does not give this run's length or say which images it drew.
  rows:
    - {when: {model.size_rule: n}, none: "84.63", constant: "+2.35", anti: "+1.17", curriculum: "+2.65† (12.8%)"}
    - {when: {model.size_rule: n-theta}, constant: "+1.59", anti: "+1.51", curriculum: "+2.06† (29.6%)"}
cifar10:
  metric: top10
  note: The paper does not give this run's length.
  rows: [{none: "73.06", anti: "-0.68", curriculum: "(182%)"}]
cifar100:
  metric: top10
  note: The paper does not give this run's length.
  rows: [{none: "39.70", constant: "+1.01", anti: "+0.01", curriculum: "+1.66 (64.4%)"}]
caltech101:
  metric: top10
  note: The paper does not give this run's length or say which images it drew.
  rows: [{none: "28.56", constant: "+4.21", anti: "+1.57", curriculum: "+4.72 (12.1%)"}]
caltech256:
  metric: top10
  note: The paper does not give this run's length or say which images it drew.
  rows: [{none: "14.39", constant: "+2.36", anti: "-0.22", curriculum: "+3.23 (36.9%)"}]

# The EMNIST study. `figures` nests one list for each of `axes`. Depths are ours: the study's, less its output layer.
emnist-baseline:
  metric: final-val
  note: The study reports about 82.5 at depth 1.
  axes: {model.depth: [5], model.init: [fan-in-normal], model.activation: [relu, elu, selu]}
  figures: [[[82.8, 84.6, 83.8]]]
emnist-dropout:
  metric: final-val
  axes: {model.depth: [5], retain.fc: [0.9], model.activation: [relu, elu, selu]}
  figures: [[[81.1, 83.0, 83.0]]]
emnist-rate:
  metric: final-val
  axes: {optimizer.lr: [0.1], model.activation: [relu, elu, selu]}
  figures: [[77.3, 81.1, 79.3]]
emnist-width:
  metric: final-val
  axes: {model.width: [1000], model.activation: [elu, selu]}
  figures: [[87.7, 86.7]]
emnist-optimizers:
  metric: discounted
  axes: {optimizer.name: [adam, rmsprop, sgd], model.depth: [5, 9], model.activation: [relu, elu, selu]}
  figures:
    - [[4.18, 4.24, 4.20], [4.10, 4.20, 4.17]]
    - [[4.07, 4.22, 4.16], [3.73, 4.12, 4.05]]
    - [[2.66, 3.50, 3.86], [2.11, 3.43, 3.93]]
emnist-optimizer-search:
  metric: discounted
  note: The study names only its best cell, a rate of 0.001 with betas of 0.9 and 0.999, for RMSProp too.
emnist-batchnorm:
  metric: final-val
  axes:
    model.activation: [relu, elu, selu]
    model.depth: [5, 9]
    model.batch_norm: [none, before, after]
    retain.fc: [1, 0.9]
  figures:
    - [[[82.2, 85.1], [84.7, 85.6], [84.7, 86.2]], [[83.7, 83.5], [85.2, 85.2], [85.3, 85.6]]]
    - [[[81.7, 86.2], [84.9, 86.7], [84.2, 86.3]], [[83.5, 85.2], [85.5, 86.0], [85.2, 86.0]]]
    - [[[81.8, 86.0], [84.7, 86.4], [84.0, 86.4]], [[83.4, 85.5], [85.2, 86.0], [84.9, 85.8]]]
emnist-cnn:
  metric: peak-val
  axes: {model.maps: [[10, 10], [10]], model.activation: [relu, elu, selu]}
  figures: [[86.8, 86.6, 86.2], [85.2, 84.9, 84.4]]
shakespeare:
  metric: test-at-best-val
  note: With constant dropout, nanoGPT's lowest loss on the last tenth is 1.4697 nats. It picks that step on the same tenth.
shakespeare-small:
  metric: final
  note: Without dropout, nanoGPT's loss on the last tenth is 1.88 nats.
