# Caltech-256: 30,607 JPEGs, with no validation split.
impl:
  option: caltech256
