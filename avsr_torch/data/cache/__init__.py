"""The feature cache. An entry's key covers the clip's content, the settings, and the code that extracted it."""

from avsr_torch.data.cache.digests import content_digest, file_digest
from avsr_torch.data.cache.limit import size_limit
from avsr_torch.data.cache.store import CacheError, FeatureCache, default_directory

__all__ = ["CacheError", "FeatureCache", "content_digest", "default_directory", "file_digest", "size_limit"]
