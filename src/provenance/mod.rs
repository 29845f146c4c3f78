//! The files that say what an image was made from.
