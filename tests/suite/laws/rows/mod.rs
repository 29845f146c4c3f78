//! One small case of each way in which a law was once broken.

mod checks;
mod secrets;
mod updates;
