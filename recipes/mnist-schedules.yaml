# cdrop sweep mnist-schedules && cdrop report --plot curves.png
# All eight schedules on a small MLP on MNIST.
# Every setting is our choice.
dataset: {name: mnist, val_size: 10%}
model: {name: mlp, depth: 2, width: 256}
retain: {input: 0.8, fc: 0.5}  # the probability of KEEPING a unit
optimizer: {name: adam, lr: 1e-3}
train: {epochs: 15, batch_size: 128, eval_every: 0.5ep}
sweep:
  schedules: [none, constant, anti, curriculum, poly, power, switch, annealed]
  seeds: 10
