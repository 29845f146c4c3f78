//! Checks a cold image.
