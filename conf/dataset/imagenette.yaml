# Ten of ImageNet's classes at full size, from fast.ai.
impl:
  option: imagenette
