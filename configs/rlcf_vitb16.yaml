model:
  class_path: RLCF
  init_args:
    backbone: ViT-B-16
    reward_backbone: ViT-L-14
data: # the reward model makes each of the demo's samples five times as dear
  class_path: Digits
  init_args:
    size: 3
