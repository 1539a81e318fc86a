"""The pipeline from histories to lists, and its explanations."""
