"""What the page's script knows of a report, as plain data. The files in `assets/` draw it."""
