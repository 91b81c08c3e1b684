model:
  class_path: TPT
  init_args:
    backbone: ViT-B-16
