"""From files to a schema and a cohort of arrays."""
