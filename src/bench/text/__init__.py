"""Text: its formats, tokenizers, batches and models."""
