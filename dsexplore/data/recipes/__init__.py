"""The code that a view exports. It imports only what the user has."""
