"""The mathematics: pure functions on arrays, and the methods built from them."""
