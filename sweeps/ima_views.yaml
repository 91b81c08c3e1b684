# IMA's views, as in its paper's Figure 4. The most come first, so that the others reuse them.
# For another benchmark than the Digits demo, see docs/sweeps.md.
name: ima_views
method: grid
metric: {name: accuracy, goal: maximize}
parameters:
  model.views:
    values: [64, 48, 32, 16]
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_tta
  - test
  - --model=IMA
  - --data.size=16  # the same digits for every count; a later --data=NAME drops it
  - ${args}
