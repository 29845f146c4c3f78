//! What the target `disk` in `fuzz/` calls. A panic is a finding.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::device::{BlockDevice, RawFile};
use crate::partitions;
use crate::qcow2::Qcow2;
use crate::window::Window;

/// Reads the bytes as a qcow2 file if they are one, and otherwise as a raw disk. Then it lists the partitions.
pub fn read_disk(data: &[u8]) -> io::Result<()> {
    let mut file = File::from(memfd_create("disk", MemfdFlags::CLOEXEC)?);
    file.write_all(data)?;
    let size = data.len() as u64;
    let device: Arc<dyn BlockDevice> = match Qcow2::open(file.try_clone()?) {
        Some(image) => Arc::new(image),
        None => Arc::new(RawFile { file, size }),
    };
    for range in device.data_ranges(0..device.size())?.iter().take(8) {
        device.read_at(&mut [0; 1], range.start)?;
    }
    partitions::list(&Window::whole(device)).map(drop)
}
