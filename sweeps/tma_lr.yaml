# TMA's learning rate.
# For another benchmark than the Digits demo, see docs/sweeps.md.
name: tma_lr
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  model.lr:
    values: [0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_tta
  - test
  - --model=TMA
  - ${args}
