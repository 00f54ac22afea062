"""The background work of a model: reviewing conversations, and merging a memory that has overflowed."""
