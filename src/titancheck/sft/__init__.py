"""The fine-tuning gate: prepare, train, export, serve, evaluate, gate."""
