"""Our own SSH connections: to the head node, and to every node for a script."""
