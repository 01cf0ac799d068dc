"""Any label noise under any recipe: the planes, a sweep's comparison, and the study of human noise."""
