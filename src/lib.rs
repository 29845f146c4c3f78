//! nodebake renders Kubernetes node files offline and bakes them into disk images.

mod disk;
mod error;
mod facts;
mod inventory;
mod output;
mod overlay;
mod packer;
mod plan;
mod platform;
mod report;
mod rootfs;
mod text;
