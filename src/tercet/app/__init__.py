"""The local web app, for searching an index and marking what is found."""
