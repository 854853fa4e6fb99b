"""What dsexplore knows of a torch DataLoader."""
