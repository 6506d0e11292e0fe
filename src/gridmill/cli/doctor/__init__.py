"""`gridmill doctor`: what usually goes wrong, and the cure for each."""
