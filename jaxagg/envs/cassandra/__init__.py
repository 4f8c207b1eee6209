"""A reader for Cassandra's `.pomdp` and `.mdp` files: `words` → `grammar` → `rules` → `traps` → `reader`."""
