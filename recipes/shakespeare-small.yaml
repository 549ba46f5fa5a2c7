# cdrop sweep shakespeare-small
# nanoGPT's character model for a CPU. Without dropout its loss on the last tenth of Tiny Shakespeare is 1.88 nats.
# Our choices: `retain`, layers have biases, and all weights decay.
dataset: {name: shakespeare, context: 64, test_size: 10%}
model: {name: gpt, depth: 4, width: 128, heads: 4}
retain: {input: 0.9, attention: 0.9, fc: 0.9}  # the probability of KEEPING
optimizer:
  {name: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip: 1, warmup: 100, lr_schedule: cosine, final_lr: 1e-4}
train: {steps: 2000, batch_size: 12, eval_every: 250}
sweep: {seeds: 3}
