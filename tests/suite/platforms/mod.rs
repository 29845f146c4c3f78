//! Images that a platform can import and boot.
