"""Published causal language models, with or without sight, that answer in their own words."""
