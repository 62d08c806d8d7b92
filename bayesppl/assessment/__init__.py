"""Error rates by formula, bound and experiment; the value of information."""
