# A²Memory, Table 2: ImageNet and its shifts. Each method has its own published prompts, views and settings, as in the
# paper.
methods:
  - {class_path: ZeroShot, init_args: {prompts: ensemble}, name: ZeroShot}
  - TPT
  - DPE
  - TDA
  - DynaPrompt
  - BCA
  - {class_path: TCA, skip: [RN50]}
  - ADAPT
  - A2Memory
benchmarks: [ImageNet, imagenet_shifts]
backbones: [RN50, ViT-B-16]
seeds: [0, 1, 2]
published: [a2memory/2]
caveats:
  - text: >-
      The authors' GPT-4o attribute bank is unpublished. Ours is another, and the bank decides much of the
      accuracy.
    methods: [A2Memory]
  - text: >-
      The paper does not give its views. Ours are TDA's, whose protocol it names: 64 on the shifted ImageNets
      and one elsewhere.
    methods: [A2Memory]
    benchmarks: [ImageNetA, ImageNetV2, ImageNetR, ImageNetSketch]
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
