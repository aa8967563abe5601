"""The benchmark itself: data, protocol and metrics, with no harness and no torch."""
