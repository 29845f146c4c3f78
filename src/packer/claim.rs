//! Keeps two builds of one Packer run from writing one output.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use nodebake_core::digest::Digest;
use nodebake_core::error::refuse;

use crate::job::Bake;

/// Reserves the job's outputs for this process, and refuses one that another build has reserved.
/// Packer starts a process for each block of each build, and keeps it until the run ends. The lock
/// is an abstract socket, because only one process can bind its name, and it leaves no file behind.
pub fn reserve_outputs(job: &Bake) -> Result<()> {
    job.output.iter().try_for_each(|path| claim(job, path))
}

fn claim(job: &Bake, path: &Path) -> Result<()> {
    static HELD: Mutex<BTreeMap<Digest, UnixListener>> = Mutex::new(BTreeMap::new());
    let output = std::path::absolute(path)?;
    // Shards and limits write different nodes into one folder.
    let nodes = job.selection.all.then_some((
        &job.selection.limit,
        job.selection.shard,
        job.format
            .iter()
            .map(|format| format.name)
            .collect::<Vec<_>>(),
    ));
    let key = Digest::of(format!(
        "{} {output:?} {nodes:?}",
        std::os::unix::process::parent_id()
    ));
    let mut held = HELD.lock().unwrap_or_else(PoisonError::into_inner);
    if held.contains_key(&key) {
        return Ok(());
    }
    match UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!(
        "nodebake-{}",
        key.hex()
    ))?) {
        Ok(socket) => drop(held.insert(key, socket)),
        Err(error) if error.kind() == ErrorKind::AddrInUse => refuse!(
            "`output`: another build of this run writes {} too; put ${{source.name}} in the path, because it differs for each source, whereas {{{{.BuildName}}}} is the same for renamed sources",
            path.display()
        ),
        // A sandbox may forbid sockets, and the bake needs none.
        Err(_) => {}
    }
    Ok(())
}
