"""Starting, placing and supervising the ranks."""
