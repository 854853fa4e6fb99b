"""What every result is made of: findings, markup, the look of plots, and exported code."""
