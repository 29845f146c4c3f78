//! Stand-ins for Go programs, with only headers and build info.

const SIZE: usize = 600 << 10;
const INFO_OFFSET: usize = 4096;

fn put(file: &mut [u8], offset: usize, bytes: impl AsRef<[u8]>) {
    let bytes = bytes.as_ref();
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

/// Returns a file with build info in the form of Go 1.18 and later, and the info's length. The words
/// of `modules` are separated by `|`.
fn with_info(modules: &str) -> (Vec<u8>, usize) {
    let mut info = b"\xff Go buildinf:\x08\x02".to_vec();
    info.resize(32, 0);
    let marker = "m".repeat(16);
    let modules = format!("{marker}{}\n{marker}", modules.replace('|', "\t"));
    for text in ["go1.24.9 X:boringcrypto", &modules] {
        info.extend([text.len() as u8 | 0x80, (text.len() >> 7) as u8]);
        info.extend(text.bytes());
    }
    let mut file = vec![0; SIZE];
    put(&mut file, INFO_OFFSET, &info);
    (file, info.len())
}

pub fn linux(modules: &str) -> Vec<u8> {
    let (mut file, length) = with_info(modules);
    put(&mut file, 0, b"\x7fELF\x02\x01");
    put(&mut file, 18, [62]);
    // Two section headers are at offset 64, and the first is for the table of names.
    put(&mut file, 0x28, [64]);
    put(&mut file, 0x3c, [2]);
    put(&mut file, 512, "\0.go.buildinfo\0");
    for (header, name, offset, size) in [(64, 0, 512, 15), (128, 1, INFO_OFFSET, length)] {
        put(&mut file, header, [name]);
        put(&mut file, header + 24, offset.to_le_bytes());
        put(&mut file, header + 32, size.to_le_bytes());
    }
    file
}

pub fn windows(modules: &str) -> Vec<u8> {
    let (mut file, length) = with_info(modules);
    put(&mut file, 0, "MZ");
    put(&mut file, 0x3c, [64]);
    put(&mut file, 64, b"PE\0\0\x64\x86\x01");
    put(&mut file, 64 + 20, [240]);
    let section = 64 + 24 + 240;
    put(&mut file, section, ".data");
    put(&mut file, section + 16, (length as u32).to_le_bytes());
    put(&mut file, section + 20, (INFO_OFFSET as u32).to_le_bytes());
    file
}
