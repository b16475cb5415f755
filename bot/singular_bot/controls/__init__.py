"""Starts and steers runs for the operator, whether through the API or the dashboard."""
