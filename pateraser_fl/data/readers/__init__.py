"""A file as a `RawTable`. `files` recognises the format, and `layout` finds the table among the rows."""
