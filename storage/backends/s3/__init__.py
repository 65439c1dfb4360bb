"""An S3 prefix as a back end."""
