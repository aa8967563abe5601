"""The `afrisenti-api` backend, and the HTTP client that it shares with lm-eval's API backends."""
