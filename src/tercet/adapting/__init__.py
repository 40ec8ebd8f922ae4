"""From a download to an encoder for the user's own files, mostly in closed form."""
