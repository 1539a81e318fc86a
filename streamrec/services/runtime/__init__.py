"""What all services share: connections, the loaded model, health, logs and metrics."""
