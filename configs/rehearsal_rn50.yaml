model:
  class_path: Rehearsal
  init_args:
    backbone: RN50
