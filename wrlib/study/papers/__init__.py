"""What each paper claims and publishes."""
