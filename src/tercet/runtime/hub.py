"""Hugging Face's client, as it has to be set before any download."""

_DAY = 86_400  # seconds


def bound_timeouts() -> None:
    """Mirrors are often given an endless HF_HUB_ETAG_TIMEOUT, and one past 24 days overflows in httpcore2 2.19."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY)
