"""How many users like each item lately."""
