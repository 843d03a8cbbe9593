"""`tfrl serve`: TensorFlow Serving's REST routes, and a log of the decisions."""
