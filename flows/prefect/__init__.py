"""All that knows of Prefect: tracking a flow, and serving the flows on a schedule."""
