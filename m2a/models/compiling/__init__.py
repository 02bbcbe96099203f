"""Networks as OpenVINO's graphs, which answer without Python's cost for each operation."""
