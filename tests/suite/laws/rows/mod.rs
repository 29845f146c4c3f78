//! Each test here is one small case of a way in which a law could be broken.

mod checks;
mod secrets;
mod updates;
