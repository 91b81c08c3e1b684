model:
  class_path: TCA
  init_args:
    backbone: ViT-B-16
