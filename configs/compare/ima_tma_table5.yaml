# IMA & TMA, Table 5: more baselines on ImageNet and its shifts (its caption says cross-dataset). Every method has the
# prompt "a photo of a {}." and 64 views from the altered AugMix of the authors' code. Add --model.augment=augmix for
# standard AugMix.
methods:
  - TPT
  - TTL
  - TPS
  - ZERO
  - MTA
  - RLCF
  - TMA
  - IMA
  - {class_path: TMA, init_args: {mode: all}}
  - {class_path: IMA, init_args: {mode: all}}
benchmarks: [ImageNet, imagenet_shifts]
backbones: [ViT-B-32]
seeds: [0, 1, 2]
model:
  prompts: photo
  augment: augmix_altered
published: [ima_tma/5]
caveats:
  - text: >-
      The authors released no baselines, so the code and the views behind this figure are unknown. Ours
      follows the baseline's official code, on the paper's views.
    methods: [TPT, TTL, TPS, ZERO, MTA, RLCF]
  - text: >-
      The paper does not name RLCF's reward model.
    methods: [RLCF]
