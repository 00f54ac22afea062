"""What backends are built from, and share with features: the protocol, results, routing and jobs."""
