"""The codecs of the built-in formats. `bench.data.options` declares them."""
