//! The Packer post-processor.
