"""The one loop, and the steppers that it drives."""
