model:
  class_path: A2Memory
  init_args:
    backbone: ViT-B-32
