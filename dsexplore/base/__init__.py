"""What every floor shares: errors, units, limits and progress."""
