# A²Memory's λ, as in its Figure 3b.
# For another benchmark than the Digits demo, see docs/sweeps.md.
name: a2memory_balance
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  model.balance:
    values: [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_tta
  - test
  - --model=A2Memory
  - ${args}
