"""The backtest, `compare` and their reports. Production code never imports this."""
