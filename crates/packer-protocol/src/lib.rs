//! The plugin's side of Packer's wire protocol: the transport, the remote calls, and HCL's types.
//!
//! It knows nothing of nodebake, and uses no other crate of the workspace.

pub mod hcl;
pub mod rpc;
pub mod transport;
