model:
  class_path: RLCF
  init_args:
    backbone: ViT-B-16
    reward_backbone: ViT-L-14
