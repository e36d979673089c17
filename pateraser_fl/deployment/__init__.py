"""A federation on separate machines: the folders, keys and processes of a SuperLink and its SuperNodes."""
