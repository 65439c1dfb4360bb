"""Folders and S3 prefixes, and the store that Assay keeps in one."""
