"""results.json, and every view rendered from it."""
