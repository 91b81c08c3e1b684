model:
  class_path: BoostAdapter
  init_args:
    backbone: ViT-B-16
