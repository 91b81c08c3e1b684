model:
  class_path: BCA
  init_args:
    backbone: ViT-B-16
