# cdrop sweep double-mnist-switch && cdrop report --plot figure4.png
# Figure 4 of Morerio et al. (2017): dropout switched on at once, beside the curriculum.
dataset: double-mnist
model: {name: cnn2, init: truncated-normal}
retain: {input: 0.9, conv: 0.75, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-4, betas: [0.95, 0.999]}
train: {epochs: 200, batch_size: 128, eval_every: 500}
sweep:
  schedules:
    - constant
    - curriculum
    - {name: switch, at: 10ep}
    - {name: switch, at: 20ep}
    - {name: switch, at: 50ep}
  seeds: 3  # our choice
report: {metric: top10}
