//! Downloads artifacts into a content-addressed cache.
