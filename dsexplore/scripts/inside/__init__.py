"""What runs in the script's own processes. It imports no pandas, prints nothing and leaves their draws alone."""
