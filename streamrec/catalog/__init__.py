"""What is known of items besides their events: attributes, availability and age."""
