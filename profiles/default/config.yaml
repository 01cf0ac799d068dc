# Applies to every run, on a cluster too, and wins key by key: so it sets nothing that a user's profile might.
__use_yte__: true
__definitions__:
  - from infocurve.pipeline.location import use_a_writable_cache
  - use_a_writable_cache()
  - from infocurve.pipeline.closed_pipe import outlive_closed_pipes
  - outlive_closed_pipes()

rerun-incomplete: true
scheduler: greedy
