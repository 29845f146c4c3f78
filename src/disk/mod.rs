//! Writes a Plan into a disk image.
