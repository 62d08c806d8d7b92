"""What the semi-naive Bayes and network families share: bins, graphs, conditional tables and exact inference."""
