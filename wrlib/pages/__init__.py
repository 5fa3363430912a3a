"""From a user's files to pages, their labels and their writing."""
