//! Turns references into files: it downloads programs, images, packages and add-ons into a
//! content-addressed cache, and pins them in the lock file. [`resolve`] then puts those files, and
//! the spec's local artifacts, into each node's Plan.
//!
//! This folder may use the workspace's crates, `release`, `spec` and `node`.

mod archive;
mod bundle;
mod cache;
mod credentials;
mod fetched;
mod fetcher;
mod http;
mod image;
mod lock;
mod needed;
mod newer;
mod options;
mod pack;
mod packages;
mod registry;
mod released;
mod remote;
pub mod resolve;
mod retry;
mod session;
mod unpack;
mod url;
mod waiting;

pub use fetched::{Downloads, Fetched};
pub use fetcher::{CacheMode, Fetcher};
pub use lock::{Change, versions_in_use};
pub use needed::{Download, NeededDownload, Pull};
pub use newer::Servers;
pub use options::FetchOptions;
pub use packages::{Choice, Repositories};
pub use released::ReleasedFile;
pub use remote::Remote;
