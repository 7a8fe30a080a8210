"""What the loops find inside an environment's wrappers and copies."""
