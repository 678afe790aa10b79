"""How many tokens a text, an image or sealed reasoning takes, without a tokenizer."""
