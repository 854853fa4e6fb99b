"""The code that an export needs to reach storage as dsexplore does."""
