# A random search of TMA's learning rate, steps and share of confident views.
# For another benchmark than the Digits demo, see docs/sweeps.md.
name: tma_random
method: random
run_cap: 20
metric: {name: accuracy, goal: maximize}
parameters:
  model.lr: {distribution: log_uniform_values, min: 0.0001, max: 0.05}
  model.steps: {min: 1, max: 4}
  model.fraction: {distribution: q_uniform, min: 0.05, max: 0.5, q: 0.05}
command:
  - ${env}
  - ${interpreter}
  - -m
  - lightning_tta
  - test
  - --model=TMA
  - ${args}
