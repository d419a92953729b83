"""Watches a trainer from outside. Each probe wraps methods of the one instance and writes records."""
