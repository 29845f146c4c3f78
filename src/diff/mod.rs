//! What changes between two Plans.
