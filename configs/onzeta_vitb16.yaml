model:
  class_path: OnZeta
  init_args:
    backbone: ViT-B-16
