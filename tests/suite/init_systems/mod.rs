//! init_systems
