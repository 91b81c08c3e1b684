model:
  class_path: DynaPrompt
  init_args:
    backbone: ViT-B-16
