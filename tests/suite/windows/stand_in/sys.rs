//! A Windows service that writes its arguments, as Windows splits them, to `PROGRAM.argv`.
//!
//! It does without `std`, which needs a linker for Windows and calls that Wine 8 lacks.

#![no_std]
#![no_main]

use core::ptr::null;

#[repr(C)]
struct Entry(*const u16, Option<unsafe extern "system" fn(u32, usize)>);

#[link(name = "kernel32", kind = "raw-dylib")]
unsafe extern "system" {
    fn GetCommandLineW() -> *const u16;
    fn GetModuleFileNameW(module: usize, name: *mut u16, room: u32) -> u32;
    fn CreateFileW(
        name: *const u16,
        access: u32,
        share: u32,
        _: usize,
        how: u32,
        _: u32,
        _: usize,
    ) -> usize;
    fn WriteFile(file: usize, start: *const u16, bytes: u32, done: *mut u32, _: usize) -> i32;
    fn CloseHandle(handle: usize) -> i32;
    fn lstrlenW(text: *const u16) -> u32;
    fn ExitProcess(code: u32) -> !;
}

#[link(name = "shcore", kind = "raw-dylib")]
unsafe extern "system" {
    fn CommandLineToArgvW(line: *const u16, count: *mut u32) -> *const *const u16;
}

#[link(name = "advapi32", kind = "raw-dylib")]
unsafe extern "system" {
    fn StartServiceCtrlDispatcherW(table: *const Entry) -> i32;
    fn RegisterServiceCtrlHandlerW(name: *const u16, handler: extern "system" fn(u32)) -> usize;
    fn SetServiceStatus(service: usize, status: *const [u32; 7]) -> i32;
}

static mut PATH: [u16; 512] = [0; 512];
static NO_NAME: u16 = 0;

#[unsafe(no_mangle)]
unsafe extern "system" fn start() -> ! {
    const WRITE: u32 = 0x4000_0000;
    const CREATE_ALWAYS: u32 = 2;
    // SAFETY: each call is made as its manual says, and the path has room for the ending.
    unsafe {
        let path = (&raw mut PATH).cast::<u16>();
        let length = GetModuleFileNameW(0, path, 500) as usize;
        for (index, byte) in b".argv".iter().enumerate() {
            path.add(length + index).write((*byte).into());
        }
        let file = CreateFileW(path, WRITE, 0, 0, CREATE_ALWAYS, 0, 0);
        let mut count = 0;
        let mut done = 0;
        let words = CommandLineToArgvW(GetCommandLineW(), &raw mut count);
        for index in 0..count as usize {
            let word = words.add(index).read();
            WriteFile(file, word, 2 * (lstrlenW(word) + 1), &raw mut done, 0);
        }
        CloseHandle(file);
        let table = [Entry(&raw const NO_NAME, Some(serve)), Entry(null(), None)];
        StartServiceCtrlDispatcherW(table.as_ptr());
        ExitProcess(0)
    }
}

unsafe extern "system" fn serve(_: u32, _: usize) {
    const RUNNING: [u32; 7] = [0x10, 4, 0, 0, 0, 0, 0];
    extern "system" fn ignore(_: u32) {}
    // SAFETY: each call is made as its manual says.
    unsafe {
        SetServiceStatus(
            RegisterServiceCtrlHandlerW(&raw const NO_NAME, ignore),
            &RUNNING,
        );
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `ExitProcess` takes any exit code.
    unsafe { ExitProcess(1) }
}
