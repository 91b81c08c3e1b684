# IMA & TMA, Table 6: the ten cross-dataset benchmarks with ViT-B/16. Every method has the prompt "a photo of a {}."
# and, but for ZeroShot, 64 views from the altered AugMix of the authors' code. Add --model.augment=augmix for
# standard AugMix.
methods:
  - ZeroShot
  - TPT
  - CTPT
  - RTPT
  - TTL
  - TPS
  - TMA
  - IMA
  - {class_path: TMA, init_args: {mode: all}}
  - {class_path: IMA, init_args: {mode: all}}
benchmarks: [cross_dataset]
backbones: [ViT-B-16]
seeds: [0, 1, 2]
model:
  prompts: photo
  augment: augmix_altered
published: [ima_tma/6]
caveats:
  - text: >-
      TPT's list of Food101's names swaps cheesecake and cheese plate, which costs the code built on it about
      1.6 points there. Ours has them right.
    benchmarks: [Food101]
  - text: >-
      The authors released no baselines, so the code and the views behind this figure are unknown. Ours
      follows the baseline's official code, on the paper's views.
    methods: [TPT, CTPT, RTPT, TTL, TPS]
  - text: >-
      The paper gives the learning rate 1e-3 here, which we use, but the authors' IMA code always takes 5e-3.
    methods: [IMA, IMA (mode=all)]
