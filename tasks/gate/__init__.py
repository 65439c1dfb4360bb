"""The gate's own work: find what a checkout has changed since the fleet's last night, and what got worse."""
