# IMA & TMA, Table 8: ImageNet's shifts with ViT-B/16. Every method has the prompt "a photo of a {}." and, but for
# ZeroShot, 64 views from the altered AugMix of the authors' code. Add --model.augment=augmix for standard AugMix.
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
benchmarks: [imagenet_shifts]
backbones: [ViT-B-16]
seeds: [0, 1, 2]
model:
  prompts: photo
  augment: augmix_altered
published: [ima_tma/8]
caveats:
  - text: >-
      The authors released no baselines, so the code and the views behind this figure are unknown. Ours
      follows the baseline's official code, on the paper's views.
    methods: [TPT, CTPT, RTPT, TTL, TPS]
