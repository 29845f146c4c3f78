//! Each distribution that nodebake knows, on a stand-in base.
