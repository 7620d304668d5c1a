# A language model from a config of Transformers, such as model.arch=gpt2. By default, a small Llama.
impl:
  option: causal-lm
