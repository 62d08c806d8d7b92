"""The report's sections. Each is a function from a `ReportContext` to a `Section`."""
