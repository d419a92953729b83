"""What to test: case definitions, loading and selection."""
