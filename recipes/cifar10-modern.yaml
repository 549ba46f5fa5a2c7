# pip install ./plugins/cdrop-resnet && cdrop sweep cifar10-modern
# Schedules on a residual network with augmentation, AdamW and a cosine rate.
# Every setting is our choice.
dataset: {name: cifar10, val_size: 10%}
augment: [crop, flip]
normalize: true
model: {name: resnet, width: 32}
retain: {"blocks.*": 0.8, head: 0.7}  # the probability of KEEPING a unit, by module name
optimizer: {name: adamw, lr: 3e-3, weight_decay: 0.05, lr_schedule: cosine, warmup: 5%}
train: {epochs: 50, batch_size: 128, eval_every: 1ep}
sweep:
  schedules: [none, constant, anti, curriculum]
  seeds: 5
