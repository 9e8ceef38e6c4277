"""Frozen CLIP: its weights, its tokenizer, and two towers that take prompts."""
