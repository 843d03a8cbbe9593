"""Fine-tuning of pretrained KerasHub language models by reward; see docs/text.md."""
