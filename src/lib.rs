//! nodebake renders Kubernetes node files offline and bakes them into disk images.

mod disk;
mod document;
mod error;
mod facts;
mod inventory;
mod output;
mod overlay;
mod packer;
mod plan;
mod platform;
mod release;
mod report;
mod rootfs;
mod spec;
mod text;
