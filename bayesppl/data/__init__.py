"""Files, frames and typed columns."""
