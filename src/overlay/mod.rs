//! Writes a Plan as a directory or an archive.
