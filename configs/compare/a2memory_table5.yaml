# A²Memory, Table 5: time and accuracy on ImageNet, which the authors measured on one A100. Each method has its own
# published prompts, views and settings, as in the paper.
methods:
  - {class_path: ZeroShot, init_args: {prompts: ensemble}, name: ZeroShot}
  - TPT
  - DPE
  - TDA
  - ADAPT
  - A2Memory
benchmarks: [ImageNet]
backbones: [ViT-B-16]
seeds: [0]
cold: true
published: [a2memory/5]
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
