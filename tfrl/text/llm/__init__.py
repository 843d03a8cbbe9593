"""Fine-tuning of pretrained KerasHub language models by reward; see docs/language-models.md."""
