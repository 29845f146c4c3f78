//! How a node's image is listed on its platform: its name, its tags and its format.

mod image;
mod styles;
mod words;
