"""Subclasses of lm-eval's `LM`, selected with `--model`."""
