# A²Memory, Table 7: ImageNet-C, with a fresh state for each corruption. Each method has its own published prompts,
# views and settings, as in the paper.
methods:
  - {class_path: ZeroShot, init_args: {prompts: ensemble}, name: ZeroShot}
  - TPT
  - TDA
  - ADAPT
  - A2Memory
benchmarks: [corruptions]
backbones: [ViT-B-16, RN50]
seeds: [0, 1, 2]
published: [a2memory/7]
caveats:
  - text: >-
      The paper gives neither the severity nor the number of images. Ours are severity 5 and all 50,000.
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
    methods: [ADAPT]
