model:
  class_path: DMN
  init_args:
    backbone: ViT-B-16
