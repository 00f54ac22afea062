"""How one middleware tells the caching one that the prompt will stay as it is up to a message."""

CACHE_POINT = "benthic_cache_point"  # a key of the message's response_metadata, in a request only
