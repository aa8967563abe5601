"""Readers that turn each stored format into the tracks of a `Run`."""
