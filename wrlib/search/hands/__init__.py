"""Questions about hands: which pages go together, where the hand changes, and whether two are one."""
