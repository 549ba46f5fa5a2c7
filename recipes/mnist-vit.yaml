# cdrop sweep mnist-vit
# cifar10-vit for a CPU: none, constant, early and late dropout on a small vision transformer.
# Every setting is our choice.
dataset: {name: mnist, train_size: 6000, val_size: 1000}
normalize: true
model: {name: vit, depth: 2, width: 64, heads: 2, patch: 7}
retain: {attention: 0.9, fc: 0.9, path: 1}  # the probability of KEEPING
optimizer: {name: adamw, lr: 2e-3, weight_decay: 0.05, lr_schedule: cosine, warmup: 5%}
train: {epochs: 25, batch_size: 128, eval_every: 10%}
sweep:
  schedules:
    - none
    - constant
    - {name: annealed, until: 20%}  # early
    - {name: switch, at: 20%}  # late
  seeds: 5
