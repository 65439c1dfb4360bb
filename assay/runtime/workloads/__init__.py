"""Run workloads: graphs, steps, weights, state and quantization overlays."""
