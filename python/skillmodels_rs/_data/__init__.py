"""From the user's frame to the arrays that the filter reads."""
