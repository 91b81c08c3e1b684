# A²Memory's η, as in its Figure 3c.
# For another benchmark than the Digits demo, see docs/sweeps.md.
name: a2memory_lr
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  model.lr:
    values: [0.0001, 0.001, 0.01, 0.1, 1.0]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_tta
  - test
  - --model=A2Memory
  - ${args}
