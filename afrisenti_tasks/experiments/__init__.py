"""Commands that drive lm-eval: sweeps over prompts, shots and seeds, and labelling of new text."""
