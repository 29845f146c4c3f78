//! An I/O manager of `ext2_io.h`, through which the library reaches a [`Window`] of the image.
//!
//! It caches nothing, so a file's bytes can be written to the image past the library.

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_long, c_ulong, c_void};
use std::io;
use std::ptr::{null, null_mut};
use std::rc::Rc;

use crate::window::Window;

/// An `errcode_t`: zero, an errno or one of the library's own.
pub type Code = c_long;

// These are `EXT2_ET_MAGIC_IO_CHANNEL` and `EXT2_ET_MAGIC_IO_MANAGER`.
const CHANNEL_MAGIC: Code = 2_133_571_333;
const MANAGER_MAGIC: Code = 2_133_571_335;

pub struct Device {
    pub window: Window,
    /// Why a read or a write failed. The library itself only passes a number on.
    pub fault: RefCell<Option<io::Error>>,
}

/// A `struct struct_io_channel`, and after it what the library does not see.
#[repr(C)]
struct Channel {
    magic: Code,
    manager: *const Manager,
    name: *const c_char,
    block_size: c_int,
    error_handlers: [*mut c_void; 2],
    references: c_int,
    flags: c_int,
    reserved: [c_long; 14],
    private_data: [*mut c_void; 2],
    alignment: c_int,
    device: Rc<Device>,
}

/// A `struct struct_io_manager`. The calls that are zero are optional.
#[repr(C)]
pub struct Manager {
    magic: Code,
    name: &'static u8,
    open: unsafe extern "C" fn(*const c_char, c_int, *mut *mut Channel) -> Code,
    close: unsafe extern "C" fn(*mut Channel) -> Code,
    set_block_size: unsafe extern "C" fn(*mut Channel, c_int) -> Code,
    read: unsafe extern "C" fn(*mut Channel, c_ulong, c_int, *mut u8) -> Code,
    write: unsafe extern "C" fn(*mut Channel, c_ulong, c_int, *const u8) -> Code,
    flush: extern "C" fn(*mut Channel) -> Code,
    write_byte_and_options_and_statistics: [usize; 3],
    read64: unsafe extern "C" fn(*mut Channel, u64, c_int, *mut u8) -> Code,
    write64: unsafe extern "C" fn(*mut Channel, u64, c_int, *const u8) -> Code,
    discard_and_read_ahead: [usize; 2],
    zero: unsafe extern "C" fn(*mut Channel, u64, u64) -> Code,
    reserved: [c_long; 14],
}

static MANAGER: Manager = Manager {
    magic: MANAGER_MAGIC,
    name: &0,
    open,
    close,
    set_block_size,
    read,
    write,
    flush,
    write_byte_and_options_and_statistics: [0; 3],
    read64: read,
    write64: write,
    discard_and_read_ahead: [0; 2],
    // Without this, the library would use a buffer that all threads share.
    zero,
    reserved: [0; 14],
};

thread_local! {
    /// The device that the next `open` uses. The library passes `open` nothing but a name.
    static DEVICE_TO_OPEN: RefCell<Option<Rc<Device>>> = const { RefCell::new(None) };
}

/// Runs `work` with a manager that opens `device`.
pub fn with_manager<T>(device: &Rc<Device>, work: impl FnOnce(&'static Manager) -> T) -> T {
    DEVICE_TO_OPEN.set(Some(Rc::clone(device)));
    let result = work(&MANAGER);
    DEVICE_TO_OPEN.set(None);
    result
}

impl Channel {
    fn offset(&self, block: u64) -> u64 {
        block.saturating_mul(self.block_size.unsigned_abs().into())
    }

    /// A negative `count` counts bytes, and a positive one blocks.
    fn length(&self, count: c_int) -> usize {
        let unit = if count < 0 { 1 } else { self.block_size };
        count.unsigned_abs() as usize * unit.unsigned_abs() as usize
    }

    /// Turns a result into an error code, and keeps the error itself in [`Device::fault`].
    fn code(&self, result: io::Result<()>) -> Code {
        result.map_or_else(
            |error| {
                self.device.fault.replace(Some(error));
                libc::EIO.into()
            },
            |()| 0,
        )
    }
}

unsafe extern "C" fn open(_name: *const c_char, _flags: c_int, to: *mut *mut Channel) -> Code {
    let Some(device) = DEVICE_TO_OPEN.take() else {
        return libc::ENODEV.into();
    };
    let channel = Channel {
        magic: CHANNEL_MAGIC,
        manager: &MANAGER,
        name: null(),
        block_size: 1024,
        error_handlers: [null_mut(); 2],
        references: 1,
        flags: 0,
        reserved: [0; 14],
        private_data: [null_mut(); 2],
        alignment: 0,
        device,
    };
    // SAFETY: the library passes a place for the result.
    unsafe { to.write(Box::into_raw(Box::new(channel))) };
    0
}

unsafe extern "C" fn close(channel: *mut Channel) -> Code {
    // SAFETY: the channel is from `open`, and the library does not use it after its last close.
    unsafe {
        (*channel).references -= 1;
        if (*channel).references == 0 {
            drop(Box::from_raw(channel));
        }
    }
    0
}

unsafe extern "C" fn set_block_size(channel: *mut Channel, size: c_int) -> Code {
    // SAFETY: the channel is from `open`.
    unsafe { (*channel).block_size = size };
    0
}

unsafe extern "C" fn read(channel: *mut Channel, block: u64, count: c_int, to: *mut u8) -> Code {
    // SAFETY: the channel is from `open`, and `to` has room for what is asked for.
    let (channel, buffer) = unsafe {
        let length = (*channel).length(count);
        to.write_bytes(0, length);
        (&*channel, std::slice::from_raw_parts_mut(to, length))
    };
    channel.code(channel.device.window.read_at(buffer, channel.offset(block)))
}

unsafe extern "C" fn write(
    channel: *mut Channel,
    block: u64,
    count: c_int,
    from: *const u8,
) -> Code {
    // SAFETY: the channel is from `open`, and `from` holds what is to be written.
    let (channel, bytes) = unsafe {
        let length = (*channel).length(count);
        (&*channel, std::slice::from_raw_parts(from, length))
    };
    // The library writes all bitmaps when one has changed, which would swell every thin image.
    channel.code(channel.device.window.update(bytes, channel.offset(block)))
}

unsafe extern "C" fn zero(channel: *mut Channel, block: u64, count: u64) -> Code {
    // SAFETY: the channel is from `open`.
    let channel = unsafe { &*channel };
    let range = channel.offset(block)..channel.offset(block.saturating_add(count));
    channel.code(channel.device.window.zero(range))
}

/// Does nothing, because outputs are synced once, when they are complete.
extern "C" fn flush(_channel: *mut Channel) -> Code {
    0
}
