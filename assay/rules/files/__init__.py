"""FILES: how a request states its files, and what its constants and graphs ask of them."""
