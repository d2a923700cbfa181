"""Starting and ending a rank."""
