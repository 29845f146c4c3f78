//! Compression on every processor, with the same bytes however many there are.
//!
//! The input is cut into blocks of a fixed size, and each is compressed apart. For gzip, each has the
//! end of the one before it as its dictionary, and ends on a byte's border, so that joined they are one
//! deflate stream. For xz and zstd, each is a whole frame.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, channel};

use flate2::{Compress, Compression, Crc, FlushCompress, Status};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::sparse::{ZEROS, is_zero};

/// The size of deflate's window, which is as far back as it can refer.
const DICTIONARY: usize = 32 << 10;
/// The most bytes of input that may be in compression at once, which limits the memory use.
const MOST_UNDER_WAY: usize = 64 << 20;
/// The gzip header: deflate, with no name and no time, from an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
/// The highest level whose dictionary is no larger than a block.
const XZ_LEVEL: u32 = 3;

/// A thread for each processor, shared by all outputs. Work on it must never wait for other work.
pub fn processors() -> io::Result<&'static ThreadPool> {
    static POOL: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> =
        LazyLock::new(|| ThreadPoolBuilder::new().build());
    POOL.as_ref().map_err(io::Error::other)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    Gzip,
    Xz,
    Zstd,
}

pub struct Writer<W: Write> {
    out: W,
    block: Block,
    /// The blocks that are being compressed, oldest first. `None` stands for a block of zeros.
    under_way: VecDeque<Option<Receiver<io::Result<Vec<u8>>>>>,
    most_under_way: usize,
    /// The compressed form of a block of zeros. It is reused, as most of a disk is zeros.
    zeros: Vec<u8>,
    sum_of_zeros: Crc,
    sum: Crc,
}

struct Block {
    codec: Codec,
    /// The end of the previous block. It is empty only for the first block.
    dictionary: Vec<u8>,
    bytes: Vec<u8>,
}

impl Codec {
    const fn block(self) -> usize {
        match self {
            Self::Gzip => 512 << 10,
            Self::Xz | Self::Zstd => 4 << 20,
        }
    }
}

impl<W: Write> Writer<W> {
    pub fn new(codec: Codec, out: W) -> io::Result<Self> {
        // There are two blocks for each processor, so that none idles while the writer waits for
        // the oldest block.
        let blocks = (processors()?.current_num_threads() * 2).min(MOST_UNDER_WAY / codec.block());
        Ok(Self::with_blocks(codec, out, blocks))
    }

    fn with_blocks(codec: Codec, out: W, most_under_way: usize) -> Self {
        Self {
            out,
            block: Block::after(codec, &[]),
            under_way: VecDeque::new(),
            most_under_way,
            zeros: Vec::new(),
            sum_of_zeros: Crc::new(),
            sum: Crc::new(),
        }
    }

    /// Writes `count` zeros. The output is the same as from `write`, but whole blocks of zeros are not scanned.
    pub fn write_zeros(&mut self, mut count: u64) -> io::Result<()> {
        let block = self.block.codec.block();
        while count > 0 {
            self.make_room()?;
            let follows_zeros =
                self.block.bytes.is_empty() && matches!(self.under_way.back(), Some(None));
            let done = if follows_zeros && count > block as u64 {
                self.write_all_but(self.most_under_way - 1)?;
                self.under_way.push_back(None);
                self.sum.combine(&self.sum_of_zeros);
                block
            } else {
                self.write(&ZEROS[..count.min(ZEROS.len() as u64) as usize])?
            };
            count -= done as u64;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        let last = self.block.compress(FlushCompress::Finish)?;
        self.write_all_but(0)?;
        self.out.write_all(&last)?;
        if self.block.codec == Codec::Gzip {
            self.out.write_all(&self.sum.sum().to_le_bytes())?;
            self.out.write_all(&self.sum.amount().to_le_bytes())?;
        }
        Ok(self.out)
    }

    /// Waits for the oldest blocks and writes them, until no more than `kept` are under way.
    fn write_all_but(&mut self, kept: usize) -> io::Result<()> {
        let due = self.under_way.len().saturating_sub(kept);
        for block in self.under_way.drain(..due) {
            match block.map(|receiver| receiver.recv()) {
                Some(Ok(compressed)) => self.out.write_all(&compressed?)?,
                Some(Err(_)) => return Err(io::Error::other("compressing failed")),
                None => self.out.write_all(&self.zeros)?,
            }
        }
        Ok(())
    }

    /// Begins a new block if this one is full.
    fn make_room(&mut self) -> io::Result<()> {
        if self.block.bytes.len() < self.block.codec.block() {
            return Ok(());
        }
        self.write_all_but(self.most_under_way - 1)?;
        let block = &mut self.block;
        if !block.dictionary.is_empty() && is_zero(&block.dictionary) && is_zero(&block.bytes) {
            if self.zeros.is_empty() {
                self.zeros = block.compress(FlushCompress::Sync)?;
                self.sum_of_zeros.update(&block.bytes);
            }
            block.bytes.clear();
            self.under_way.push_back(None);
            return Ok(());
        }
        let next = Block::after(block.codec, &block.bytes);
        let full = std::mem::replace(block, next);
        let (done, compressed) = channel();
        processors()?.spawn_fifo(move || drop(done.send(full.compress(FlushCompress::Sync))));
        self.under_way.push_back(Some(compressed));
        Ok(())
    }
}

impl<W: Write> Write for Writer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let codec = self.block.codec;
        self.make_room()?;
        let room = codec.block() - self.block.bytes.len();
        let taken = bytes.get(..room).unwrap_or(bytes);
        self.block.bytes.extend_from_slice(taken);
        if codec == Codec::Gzip {
            self.sum.update(taken);
        }
        Ok(taken.len())
    }

    /// Writes the finished blocks. The block that is being filled is kept back, as ending it early would change the
    /// output.
    fn flush(&mut self) -> io::Result<()> {
        self.write_all_but(0)?;
        self.out.flush()
    }
}

impl Block {
    fn after(codec: Codec, before: &[u8]) -> Self {
        let dictionary = before.rchunks(DICTIONARY).next().unwrap_or_default();
        Self {
            codec,
            dictionary: dictionary.to_vec(),
            bytes: Vec::with_capacity(codec.block()),
        }
    }

    fn compress(&self, end: FlushCompress) -> io::Result<Vec<u8>> {
        match self.codec {
            Codec::Gzip => self.deflate(end),
            Codec::Xz => {
                let mut out = Vec::new();
                liblzma::bufread::XzEncoder::new(&self.bytes[..], XZ_LEVEL)
                    .read_to_end(&mut out)?;
                Ok(out)
            }
            Codec::Zstd => {
                let mut zstd = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                zstd.include_checksum(true)?;
                zstd.compress(&self.bytes)
            }
        }
    }

    fn deflate(&self, end: FlushCompress) -> io::Result<Vec<u8>> {
        let mut deflate = Compress::new(Compression::default(), false);
        // The buffer is larger than deflate ever needs, so that one call compresses the whole
        // block.
        let mut out = Vec::with_capacity(self.bytes.len() / 4 * 5 + 1024);
        if self.dictionary.is_empty() {
            out.extend(HEADER);
        } else {
            deflate.set_dictionary(&self.dictionary)?;
        }
        let status = deflate.compress_vec(&self.bytes, &mut out, end)?;
        let is_whole = match end {
            FlushCompress::Finish => status == Status::StreamEnd,
            _ => deflate.total_in() == self.bytes.len() as u64 && out.len() < out.capacity(),
        };
        if is_whole {
            Ok(out)
        } else {
            Err(io::Error::other("a block did not fit once compressed"))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};
    use std::process::Command;

    use super::*;

    const BLOCK: usize = Codec::Gzip.block();

    fn compress(bytes: &[u8], threads: usize, piece: usize) -> Vec<u8> {
        let mut writer = Writer::with_blocks(Codec::Gzip, Vec::new(), threads);
        for piece in bytes.chunks(piece) {
            writer.write_all(piece).unwrap();
        }
        writer.finish().unwrap()
    }

    fn gunzip(compressed: &[u8]) -> Vec<u8> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(compressed).unwrap();
        file.rewind().unwrap();
        let ran = Command::new("gzip").arg("-d").stdin(file).output().unwrap();
        assert!(ran.status.success(), "{:?}", ran.status);
        ran.stdout
    }

    /// Noise, with stretches that repeat what came a little before.
    fn sample(length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(length as u64);
        let mut bytes = Vec::new();
        while bytes.len() < length {
            bytes.extend((0..random.usize(1..2000)).map(|_| random.u8(..)));
            let from = bytes.len().saturating_sub(random.usize(1..40_000));
            bytes.extend_from_within(from..);
        }
        bytes.truncate(length);
        bytes
    }

    #[test]
    fn gzip_reads_every_length_around_a_block() {
        for length in [0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK] {
            let bytes = sample(length);
            assert!(gunzip(&compress(&bytes, 2, 70_000)) == bytes, "{length}");
        }
    }

    #[test]
    fn threads_and_the_sizes_of_writes_change_no_byte() {
        let bytes = sample(5 * BLOCK + 17);
        let alone = compress(&bytes, 1, usize::MAX);
        for (threads, piece) in [(2, 511), (3, BLOCK), (64, 8192)] {
            assert!(compress(&bytes, threads, piece) == alone, "{threads}");
        }
        // This reader stops after one member.
        let mut read = Vec::new();
        let mut decoder = flate2::read::GzDecoder::new(alone.as_slice());
        decoder.read_to_end(&mut read).unwrap();
        assert!(read == bytes);
    }

    #[test]
    fn a_block_of_zeros_is_reused_only_after_zeros() {
        let zeros = vec![0; 3 * BLOCK];
        let bytes = [&zeros[..], &sample(BLOCK), &zeros, &sample(9), &zeros].concat();
        assert!(gunzip(&compress(&bytes, 2, 70_000)) == bytes);
    }

    #[test]
    fn holes_give_the_same_bytes_as_zeros() {
        for codec in [Codec::Gzip, Codec::Zstd] {
            let block = codec.block();
            for (holes, data) in [([4 * block, 3 * block], block), ([7, 4 * block + 1], 9)] {
                let new = || Writer::with_blocks(codec, Vec::new(), 2);
                let mut skipping = new();
                let mut writing = new();
                for (hole, data) in holes.into_iter().zip([vec![1; data], Vec::new()]) {
                    skipping.write_zeros(hole as u64).unwrap();
                    writing.write_all(&vec![0; hole]).unwrap();
                    skipping.write_all(&data).unwrap();
                    writing.write_all(&data).unwrap();
                }
                let same = skipping.finish().unwrap() == writing.finish().unwrap();
                assert!(same, "{holes:?}");
            }
        }
    }

    #[test]
    fn noise_fits() {
        let mut bytes = vec![0; 2 * BLOCK];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        assert!(gunzip(&compress(&bytes, 2, BLOCK)) == bytes);
    }
}
