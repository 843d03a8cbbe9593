"""Decoders, language models and their trainers. `tfrl.sequence` holds the public names."""
