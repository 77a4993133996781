"""Users' files: the inventory and the suite."""
