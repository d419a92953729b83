"""The pieces of the pytest plugin."""
