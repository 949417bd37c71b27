"""Getting one request to a server and its answer back. `base` has the seam, `retry` the policy above it."""
