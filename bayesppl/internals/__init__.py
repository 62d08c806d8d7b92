"""What we use of other libraries beyond their documented interfaces, in one module for each."""
