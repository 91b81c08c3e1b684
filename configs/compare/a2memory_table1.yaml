# A²Memory, Table 1: the ten cross-dataset benchmarks. Each method has its own published prompts, views and settings,
# as in the paper.
methods:
  - {class_path: ZeroShot, init_args: {prompts: ensemble}, name: ZeroShot}
  - TPT
  - DPE
  - TDA
  - {class_path: DynaPrompt, skip: [RN50]}
  - BCA
  - {class_path: TCA, skip: [RN50]}
  - DOTA
  - ADAPT
  - A2Memory
benchmarks: [cross_dataset]
backbones: [RN50, ViT-B-16]
seeds: [0, 1, 2]
published: [a2memory/1]
caveats:
  - text: >-
      The authors' GPT-4o attribute bank is unpublished. Ours is another, and the bank decides much of the
      accuracy.
    methods: [A2Memory]
  - text: >-
      The paper does not give this row's prompts. Ours are CLIP's 80, since its zero-shot RN50 figures on the
      ImageNets are those that TPT's authors give for a prompt ensemble.
    methods: [ZeroShot]
  - text: >-
      The published figure uses others' class descriptions (CuPL or AWT), and ours our attribute banks, unless
      you give those files.
    methods: [DPE, ADAPT]
  - text: >-
      BCA's official code, prompts and views were not available.
    methods: [BCA]
  - text: >-
      TPT's list of Food101's names swaps cheesecake and cheese plate, which costs the code built on it about
      1.6 points there. Ours has them right.
    methods: [ZeroShot, TPT]
    benchmarks: [Food101]
  - text: >-
      DOTA's released settings are for ViT-B/16 alone.
    methods: [DOTA]
    backbones: [RN50]
