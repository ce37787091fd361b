"""Published models: their files, weights and tokenizers."""
