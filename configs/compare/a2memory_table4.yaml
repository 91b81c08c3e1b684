# A²Memory, Table 4: rules for the retention α.
methods:
  - {class_path: A2Memory, init_args: {retention: random}}
  - {class_path: A2Memory, init_args: {retention: cumulative}}
  - {class_path: A2Memory, init_args: {retention: 0.9}}
  - {class_path: A2Memory, init_args: {retention: 0.5}}
  - {class_path: A2Memory, init_args: {retention: 0.1}}
  - A2Memory
benchmarks: [imagenet_shifts, cross_dataset]
backbones: [ViT-B-16, RN50]
seeds: [0, 1, 2]
published: [a2memory/4]
caveats:
  - text: >-
      The authors' GPT-4o attribute bank is unpublished. Ours is another, and the bank decides much of the
      accuracy.
  - text: >-
      The paper does not define this rule, so the row is our reading of it.
    methods: [A2Memory (retention=random), A2Memory (retention=cumulative)]
