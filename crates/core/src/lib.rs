//! What every part of nodebake shares: the Plan, Contents and the record, reading and changing a root
//! filesystem, publishing files, and digests, errors and reports.
//!
//! It uses no other crate of the workspace, and knows nothing of the spec or of any step.

pub mod cache;
pub mod compress;
pub mod contents;
pub mod deep_stack;
pub mod digest;
pub mod document;
pub mod error;
pub mod executable;
pub mod facts;
pub mod go;
pub mod oci;
pub mod plan;
pub mod platform;
pub mod publish;
pub mod read_once;
pub mod record;
pub mod report;
pub mod rootfs;
pub mod secrets;
pub mod sparse;
pub mod tar_writer;
pub mod text;
pub mod tool;
pub mod untar;
pub mod values;
pub mod version;
