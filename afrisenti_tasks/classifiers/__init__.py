"""Classifier checkpoint formats and inference, shared by `training` and `backends`."""
