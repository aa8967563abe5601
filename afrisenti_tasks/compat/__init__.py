"""Every patch of lm-eval, and every use of its private state.

Each module's docstring gives the reason for the patch and the condition for removing it.
`tests/compat/` has a test for each that fails when lm-eval changes under it.
"""
