# IMA & TMA, Table 4: three sets of prompts on ImageNet's shifts. Set COOP_CHECKPOINT to CoOp's ImageNet checkpoint
# for ViT-B/32. The views are from the altered AugMix of the authors' code.
methods:
  - {name: "ZeroShot, photo", class_path: ZeroShot, init_args: {prompts: photo}}
  - {name: "ZeroShot, CoOp", class_path: ZeroShot, init_args: {prompts: &coop "${oc.env:COOP_CHECKPOINT,model.pth.tar-50}"}}
  - {name: "ZeroShot, ensemble", class_path: ZeroShot, init_args: {prompts: ensemble}}
  - {name: "TMA, photo", class_path: TMA, init_args: {prompts: photo}}
  - {name: "TMA, CoOp", class_path: TMA, init_args: {prompts: *coop}}
  - {name: "TMA, ensemble", class_path: TMA, init_args: {prompts: ensemble}}
  - {name: "IMA, photo", class_path: IMA, init_args: {prompts: photo}}
  - {name: "IMA, CoOp", class_path: IMA, init_args: {prompts: *coop}}
  - {name: "IMA, ensemble", class_path: IMA, init_args: {prompts: ensemble}}
  - {name: "TMA (mode=all), photo", class_path: TMA, init_args: {mode: all, prompts: photo}}
  - {name: "TMA (mode=all), CoOp", class_path: TMA, init_args: {mode: all, prompts: *coop}}
  - {name: "TMA (mode=all), ensemble", class_path: TMA, init_args: {mode: all, prompts: ensemble}}
  - {name: "IMA (mode=all), photo", class_path: IMA, init_args: {mode: all, prompts: photo}}
  - {name: "IMA (mode=all), CoOp", class_path: IMA, init_args: {mode: all, prompts: *coop}}
  - {name: "IMA (mode=all), ensemble", class_path: IMA, init_args: {mode: all, prompts: ensemble}}
benchmarks: [imagenet_shifts]
backbones: [ViT-B-32]
seeds: [0, 1, 2]
model:
  augment: augmix_altered
published: [ima_tma/4]
caveats:
  - text: >-
      The paper does not say which of CoOp's checkpoints it used.
    methods: ["ZeroShot, CoOp", "TMA, CoOp", "IMA, CoOp", "TMA (mode=all), CoOp", "IMA (mode=all), CoOp"]
