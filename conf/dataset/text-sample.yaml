# Generated once and cached: documents of made-up words, most of them short.
count: 4096
impl:
  option: text-sample
