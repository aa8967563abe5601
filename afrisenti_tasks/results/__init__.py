"""Scores, comparisons, submissions and reports from saved runs. Needs no lm-eval or torch."""
