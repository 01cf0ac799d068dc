"""The environment that keeps a job's freed memory in its heap. glibc reads it when a process starts.

Otherwise a step's activations go back to the kernel, only to be faulted in again at the next step, which is
almost half of a DenseNet's time.
"""

KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
