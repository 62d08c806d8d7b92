"""The report's sections. Each is a function from the judged rows to a `Section`."""
