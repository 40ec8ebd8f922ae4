"""The one engine, from files and times to rows."""
