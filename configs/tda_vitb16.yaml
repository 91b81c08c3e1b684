model:
  class_path: TDA
  init_args:
    backbone: ViT-B-16
