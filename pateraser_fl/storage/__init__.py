"""What a hospital and the coordinator keep."""
