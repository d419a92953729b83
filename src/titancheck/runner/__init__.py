"""Takes one case along the whole path: launch, checks, triage, result."""
