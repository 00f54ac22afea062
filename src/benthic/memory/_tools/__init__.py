"""The tools by which a model reads and changes what has been learned."""
