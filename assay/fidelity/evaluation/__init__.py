"""Run models on the rows of a data set, and measure them by the metrics of their task."""
