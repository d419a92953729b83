"""A server for OpenAI's chat API. Only `engine` imports torch."""
