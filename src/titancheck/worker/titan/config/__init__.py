"""The one place where a config is resolved: from a base config, a recipe, flags and intents."""
