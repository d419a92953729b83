"""The search for faults that need several features at once."""
