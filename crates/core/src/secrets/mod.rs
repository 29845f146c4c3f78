//! Secrets. A [`Secret`] says that a value is one, and [`Secrecy`] follows it into each file.
//!
//! Guessing from text is only for what users supply, once as it is read, and for logs.

mod guess;
mod masks;
mod secret;
mod text;

pub use guess::{
    MASK, age_keys, has_private_key, has_variable, is_in, is_in_text, is_secret_setting, is_state,
};
pub use masks::Masks;
pub use secret::{Secrecy, Secret, SecretSource, Withheld, variable};
pub use text::mask_text;
