# A²Memory's N × L, as in its Figure 3a. L above N, and N above the bank's size, are skipped.
# For another benchmark than the Digits demo, see docs/sweeps.md.
name: a2memory_attributes
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  model.num_candidates:
    values: [5, 10, 15, 20]
  model.num_attributes:
    values: [1, 3, 5, 7, 10]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_tta
  - test
  - --model=A2Memory
  - ${args}
