"""How labels are named and marked, in rows and in batches."""

# In lower case. Of several, the first in this order counts.
LABEL_NAMES = ("label", "labels", "cls", "class", "target", "category", "sentiment", "intent", "y")
IGNORED_LABEL = -100  # which torch's losses skip
