"""From recipes to exported code. A recipe is a real module that imports only the user's own libraries."""
