"""What the worker knows of torchtitan. It finds each thing on the live objects, and asks for no version.

Nothing here imports torchtitan at module level.
"""
