"""Recognising that a device has run out of memory."""


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the error says so. Only CUDA's allocator has an exception of its own."""
    phrases = "can't allocate memory", "out of memory", "bad_alloc", "not enough memory", "ALLOC_FAILED"
    named = type(error).__name__ in ("MemoryError", "OutOfMemoryError")
    return named or isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)
