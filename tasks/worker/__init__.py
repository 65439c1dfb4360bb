"""What a worker keeps while it works: sandboxes, files and blobs."""
