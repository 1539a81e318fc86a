"""What an operator runs: import, erase, rebuild, verify and the like."""
