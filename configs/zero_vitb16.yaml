model:
  class_path: ZERO
  init_args:
    backbone: ViT-B-16
