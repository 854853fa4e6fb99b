def stretches(read):
    """All that a widget's `read` gives of one value."""
    first = 0
    while first is not None:
        view, _ = read(first)
        yield view
        first = view["next"]
