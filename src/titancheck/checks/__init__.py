"""Pure functions from records to verdicts, a module each."""
