"""What the model says: the Bayes error, its bounds and the Bayes risk, discriminants, and the value of information."""
