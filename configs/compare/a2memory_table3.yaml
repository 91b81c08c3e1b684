# A²Memory, Table 3: without the memory M, without the surrogates I, and without the attributes T.
methods:
  - {class_path: ZeroShot, init_args: {prompts: ensemble}, name: ZeroShot}
  - {class_path: A2Memory, init_args: {memory: false}}
  - {class_path: A2Memory, init_args: {surrogates: false}}
  - {class_path: A2Memory, init_args: {prompts: dataset}}
  - A2Memory
benchmarks: [imagenet_shifts, cross_dataset]
backbones: [ViT-B-16, RN50]
seeds: [0, 1, 2]
published: [a2memory/3]
caveats:
  - text: >-
      The authors' GPT-4o attribute bank is unpublished. Ours is another, and the bank decides much of the
      accuracy.
    methods: [A2Memory, A2Memory (memory=False), A2Memory (surrogates=False)]
  - text: >-
      The paper does not give this row's prompts. Ours are CLIP's 80, since its zero-shot RN50 figures on the
      ImageNets are those that TPT's authors give for a prompt ensemble.
    methods: [ZeroShot]
  - text: >-
      The paper does not define its ablations, so this row is our reading of it.
    methods: [A2Memory (memory=False), A2Memory (surrogates=False), A2Memory (prompts=dataset)]
