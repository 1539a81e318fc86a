"""What is known of a user: one entry for each item that they have had."""
