impl:
  option: small-cnn
