"""A folder or an S3 prefix, behind one interface."""
