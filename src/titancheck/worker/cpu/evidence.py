"""What a CPU run did not prove."""

# Device features that were replaced and then used in this process.
stand_ins: set[str] = set()
