"""Find out which pages share a hand, where the hand changes in a book, and how alike two pages are."""
