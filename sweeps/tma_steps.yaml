# TMA's steps, as in its paper's Figure 4.
# For another benchmark than the Digits demo, see docs/sweeps.md.
name: tma_steps
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  model.steps:
    values: [1, 2, 3, 4, 5]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_tta
  - test
  - --model=TMA
  - ${args}
