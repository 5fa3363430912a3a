"""What each paper claims, as rows of data, and the figures that it publishes."""
