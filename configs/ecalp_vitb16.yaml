model:
  class_path: ECALP
  init_args:
    backbone: ViT-B-16
