"""The `hf-fast` backend.

`backend` tokenizes requests and passes them to `likelihood` or `generation`. Those run the model
through an engine (`packed`, `cached` or `seq2seq`), which `selection` chooses when the model loads.
"""
