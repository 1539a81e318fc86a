"""Where the store, the broker and the model meet."""
