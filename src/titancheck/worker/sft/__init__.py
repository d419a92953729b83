"""What the ranks need to fine-tune a Hugging Face model on chat data."""
