"""`afrisenti train`: fine-tuned encoders, adapters and the n-gram baseline."""
