"""From cases and settings to validated plans."""
