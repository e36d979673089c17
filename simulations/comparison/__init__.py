"""Several methods on the same splits and requests, and the statistics and tables of any experiment."""
