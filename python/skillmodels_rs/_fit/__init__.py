"""What goes into the native fit, and its answer in words."""
