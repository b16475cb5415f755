"""The REST API: one module of routes for each topic, and `api.py`, which admits a request to one of them."""
