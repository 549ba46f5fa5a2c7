# cdrop sweep shakespeare
# nanoGPT's character model of Tiny Shakespeare, which wants a GPU. With constant dropout its best loss on the last
# tenth is 1.4697 nats. Our choices: the 5% before that tenth picks the step, layers have biases, and all weights decay.
dataset: {name: shakespeare, context: 256, test_size: 10%, val_size: 5%}
model: {name: gpt, depth: 6, width: 384, heads: 6}
retain: {input: 0.8, attention: 0.8, fc: 0.8}  # the probability of KEEPING
optimizer:
  {name: adamw, lr: 1e-3, betas: [0.9, 0.99], weight_decay: 0.1, clip: 1, warmup: 100, lr_schedule: cosine, final_lr: 1e-4}
train: {steps: 5000, batch_size: 64, eval_every: 250}
sweep: {seeds: 3}
