//! Checksums: parsed, computed, and found in the lists that upstream projects publish.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

use anyhow::Result;
use ring::digest::{Context, SHA256, SHA512};

use crate::report::Cancellation;
use crate::sparse;

/// SHA-256 or SHA-512, in lower-case hex, so that it is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(String);

crate::values::written_as_text!(Digest);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(hex::encode(ring::digest::digest(&SHA256, bytes.as_ref())))
    }

    /// The digest and the size of a file.
    pub fn of_file(file: &File, cancellation: &Cancellation) -> Result<(Self, u64)> {
        let mut hasher = Hasher::default();
        let size = sparse::stream(file, |bytes| {
            hasher.update(bytes);
            cancellation.check()
        })?;
        Ok((hasher.finish(), size))
    }

    /// The digest of each entry's path, mode, and content or target, in order of name; and the
    /// total size of the files.
    pub fn of_directory(root: &Path, cancellation: &Cancellation) -> Result<(Self, u64)> {
        let mut hasher = Hasher::default();
        let mut total = 0;
        for entry in walkdir::WalkDir::new(root).min_depth(1).sort_by_file_name() {
            let entry = entry?;
            let path = entry.path();
            let metadata = path.symlink_metadata()?;
            hasher.update(path.strip_prefix(root)?.as_os_str().as_bytes());
            hasher.update(format!("\0{:o}\0", metadata.mode()));
            if metadata.is_symlink() {
                hasher.update(path.read_link()?.as_os_str().as_bytes());
            } else if metadata.is_file() {
                let (content, size) = Self::of_file(&File::open(path)?, cancellation)?;
                hasher.update(content.hex());
                total += size;
            }
            hasher.update("\0");
        }
        Ok((hasher.finish(), total))
    }

    pub fn algorithm(&self) -> &'static str {
        if self.0.len() == 64 {
            "sha256"
        } else {
            "sha512"
        }
    }

    pub fn hex(&self) -> &str {
        &self.0
    }

    /// Returns the path at which the cache, a bundle and an OCI archive keep the content.
    pub fn member(&self) -> String {
        format!("blobs/{}/{}", self.algorithm(), self.0)
    }

    /// Returns a hasher for the same algorithm as this digest.
    pub fn hasher(&self) -> Hasher {
        let is_short = self.algorithm() == "sha256";
        Hasher(Context::new(if is_short { &SHA256 } else { &SHA512 }))
    }

    /// Finds the digest of `file` in a checksum list from `sha256sum`, `sha256sum --tag` or `openssl`. The list may
    /// also be a bare digest.
    pub fn listed(list: &str, file: &str) -> Option<Self> {
        let list = list.trim_start_matches('\u{feff}').trim();
        let in_line = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            let (digest, name) = match words[..] {
                // `sha256sum` names its standard input `-`.
                [digest, "-" | "*-"] if list.lines().count() == 1 => (digest, file),
                // `openssl dgst` writes this form.
                [name, digest] if name.ends_with(")=") => {
                    (digest, name.split_once('(')?.1.strip_suffix(")=")?)
                }
                [digest, name] => (digest, name.trim_start_matches('*')),
                [_, name, "=", digest] => (digest, name.trim_matches(['(', ')'])),
                _ => return None,
            };
            let is_named = name.rsplit('/').next() == Some(file);
            digest.parse().ok().filter(|_| is_named)
        };
        list.parse().ok().or_else(|| list.lines().find_map(in_line))
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (algorithm, hex) = lower.split_once(':').unwrap_or(("", &lower));
        let fits = matches!(
            (algorithm, hex.len()),
            ("sha256" | "", 64) | ("sha512" | "", 128)
        );
        if fits && hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(hex.to_owned()))
        } else {
            Err(format!("{text:?} is not a SHA-256 or SHA-512 digest"))
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm(), self.0)
    }
}

/// Computes SHA-256, unless it comes from [`Digest::hasher`].
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl io::Write for Hasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes.as_ref());
    }

    pub fn finish(self) -> Digest {
        Digest(hex::encode(self.0.finish()))
    }
}

/// Computes the SHA-256 of the bytes that it passes on to another writer.
pub struct HashingWriter<W> {
    out: W,
    hasher: Hasher,
}

impl<W> HashingWriter<W> {
    pub fn new(out: W) -> Self {
        let hasher = Hasher::default();
        Self { out, hasher }
    }

    pub fn finish(self) -> (W, Digest) {
        (self.out, self.hasher.finish())
    }
}

impl<W: io::Write> io::Write for HashingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::Digest;

    #[test]
    fn each_makers_list_gives_the_named_files_digest() {
        let right = Digest::of("right");
        let wrong = Digest::of("wrong");
        let r = right.hex();
        let w = wrong.hex();
        for list in [
            r.to_owned(),
            format!("\u{feff}{}\r\n", r.to_uppercase()),
            format!("{r}  runc.amd64\n"),
            format!("{r}  -\n"),
            format!("SHA256(runc.arm64)= {w}\nSHA2-256(runc.amd64)= {r}\n"),
            format!("{w} *runc.amd64.asc\r\n{r} *runc.amd64\r\n"),
            format!("{r}  _output/runc.amd64\n"),
            format!(
                "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{w}  runc.arm64\n{r}  runc.amd64\n"
            ),
            format!("# runc.amd64: 12 bytes\nSHA256 (runc.amd64) = {r}\n"),
        ] {
            assert_eq!(
                Digest::listed(&list, "runc.amd64"),
                Some(right.clone()),
                "{list}"
            );
        }
        for list in ["", "<html>", &format!("{w}  runc.arm64\n")] {
            assert_eq!(Digest::listed(list, "runc.amd64"), None);
        }
    }

    #[test]
    fn a_digest_is_never_a_path() {
        let dots = "../".repeat(21) + "a";
        for text in [
            format!("sha256:{dots}"),
            format!("sha512:{}", "a".repeat(64)),
        ] {
            assert!(text.parse::<Digest>().is_err(), "{text}");
        }
    }
}
