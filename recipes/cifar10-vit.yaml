# cdrop sweep cifar10-vit
# None, constant, early and late, for dropout and for stochastic depth, after Liu et al. (2023).
# They trained on ImageNet; every setting here is our choice.
dataset: {name: cifar10, val_size: 10%}
augment: [crop, flip]
normalize: true
model: {name: vit, depth: 6, width: 192, heads: 6, patch: 4}
optimizer: {name: adamw, lr: 1e-3, weight_decay: 0.05, lr_schedule: cosine, warmup: 5%}
train: {epochs: 100, batch_size: 128, eval_every: 1ep}
sweep:
  schedules:
    - none
    - constant
    - {name: annealed, until: 20%}  # early
    - {name: switch, at: 20%}  # late
  grid:
    retain:  # the probability of KEEPING
      - {attention: 0.9, fc: 0.9, path: 1}  # dropout
      - {attention: 1, fc: 1, path: 0.9}  # stochastic depth
  seeds: 5
