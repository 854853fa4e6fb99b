"""What runs in the script's own processes. It imports no pandas, prints nothing and draws no random number of theirs."""
