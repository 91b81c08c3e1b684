model:
  class_path: TPS
  init_args:
    backbone: ViT-B-16
