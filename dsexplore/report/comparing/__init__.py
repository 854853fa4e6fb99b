"""Two results side by side: what each kind offers to compare, how that is judged, and what is shown."""
