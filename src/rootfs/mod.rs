//! Applies a Plan to a root filesystem.
