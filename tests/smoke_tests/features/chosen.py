"""The session's settings, for modules that need them while they are imported. conftest.py fills this in."""

settings = None
