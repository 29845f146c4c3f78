//! Many images from one node, with their names, formats and tags.
