"""What the model says: the Bayes error and its bounds, discriminants, and the value of information."""
