"""What runs turns in this process."""
