"""What is learned, and how it is stored: the database, its tables, and the rules for every write."""
