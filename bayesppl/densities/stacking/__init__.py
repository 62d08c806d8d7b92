"""The parts of `Stack` and `Auto`."""
