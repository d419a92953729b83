"""transformers as the other side. Nothing here runs the trainer's code, nor its state-dict adapter."""
