model:
  class_path: DPE
  init_args:
    backbone: ViT-B-16
