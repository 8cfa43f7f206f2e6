//! A gzip file of lines, of which one can be read without unpacking the rest.
//!
//! A long text is deflated in blocks that do not refer to each other, and the header's extra field lists them. Any gzip
//! reader still sees one stream. A file with no such list is one block.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use flate2::bufread::{DeflateDecoder, GzDecoder};
use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

/// No record that trueup writes is larger than this when unpacked.
const MAX_UNPACKED: u64 = 1 << 30;
const LEVEL: Compression = Compression::new(4);
/// A longer line has a block of its own.
const BLOCK: usize = 64 << 10;
/// The magic number, deflate, no flags, no time and no known system.
const PLAIN_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// The same with the flag for an extra field, whose length follows.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 4, 0, 0, 0, 0, 0, 0xff];
const SUBFIELD: [u8; 2] = *b"TU";
/// A block is listed as its packed size, its unpacked size and its number of lines, of four bytes each.
const LISTED: usize = 12;
const LIST_START: usize = HEADER.len() + 6;
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

type Encoder = DeflateEncoder<Vec<u8>>;

/// `end` finishes the stream or flushes it.
fn deflate(text: &[u8], end: fn(&mut Encoder) -> io::Result<()>) -> Vec<u8> {
    /// An encoder's tables take 300 KB, and mapping them costs several times as much as deflating a record.
    static SPARE: Mutex<Option<Encoder>> = Mutex::new(None);
    let spare = || SPARE.lock().unwrap_or_else(PoisonError::into_inner);
    let taken = spare().take();
    let mut encoder = taken.unwrap_or_else(|| Encoder::new(Vec::new(), LEVEL));
    // Writing to memory cannot fail.
    let _ = encoder.write_all(text).and_then(|()| end(&mut encoder));
    let deflated = std::mem::take(encoder.get_mut());
    *spare() = encoder.reset(Vec::new()).ok().map(|_| encoder);
    deflated
}

fn trailer(crc: &Crc) -> Vec<u8> {
    [crc.sum(), crc.amount()].map(u32::to_le_bytes).concat()
}

pub fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut crc = Crc::new();
    crc.update(bytes);
    [&PLAIN_HEADER[..], &deflate(bytes, Encoder::try_finish), &trailer(&crc)].concat()
}

pub fn decompress(bytes: &[u8]) -> io::Result<String> {
    io::read_to_string(GzDecoder::new(bytes).take(MAX_UNPACKED))
}

/// No line may contain a newline.
pub fn compress_lines(lines: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let (mut list, mut deflated, mut crc) = (Vec::new(), Vec::new(), Crc::new());
    let (mut lines, mut text, mut count) = (lines.peekable(), Vec::new(), 0);
    while let Some(line) = lines.next() {
        text.extend(line);
        text.push(b'\n');
        count += 1;
        match lines.peek() {
            Some(next) if text.len() + next.len() < BLOCK => continue,
            None if list.is_empty() => return compress(&text),
            _ => {}
        }
        // A flush ends on a whole byte, and leaves the stream open for the next block.
        let block = deflate(&text, Encoder::flush);
        list.extend([block.len(), text.len(), count].into_iter().flat_map(|it| (it as u32).to_le_bytes()));
        deflated.extend(block);
        crc.update(&text);
        (text, count) = (Vec::new(), 0);
    }
    if list.len() + 4 > usize::from(u16::MAX) {
        list.clear();
    }
    let [extra, own] = [list.len() + 4, list.len()].map(|length| (length as u16).to_le_bytes());
    [&HEADER[..], &extra, &SUBFIELD, &own, &list, &deflated, &EMPTY_LAST_BLOCK, &trailer(&crc)].concat()
}

struct Block {
    packed: Range<usize>,
    size: usize,
    lines: Range<usize>,
    unpacked: OnceLock<Unpacked>,
}

struct Unpacked {
    text: String,
    /// Where each line starts, and then where the text ends.
    starts: Vec<usize>,
}

impl Unpacked {
    fn new(mut text: String) -> Self {
        text.shrink_to_fit();
        Self { starts: [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect(), text }
    }

    fn line(&self, index: usize) -> &str {
        self.starts.get(index..index + 2).map_or("", |starts| &self.text[starts[0]..starts[1] - 1])
    }
}

#[derive(Default)]
pub struct Lines {
    bytes: Arc<[u8]>,
    blocks: Vec<Block>,
}

fn listed_blocks(bytes: &[u8]) -> Option<Vec<Block>> {
    let [_, _, one, other, low, high] = *bytes.strip_prefix(&HEADER)?.first_chunk()?;
    let mut end = LIST_START + usize::from(u16::from_le_bytes([low, high]));
    let (list, mut lines) = (bytes.get(LIST_START..end).filter(|it| [one, other] == SUBFIELD && !it.is_empty())?, 0);
    let block = |listed: &[u8; LISTED]| {
        let number = |index: usize| u32::from_le_bytes(listed.as_chunks().0[index]) as usize;
        let (packed, size, own) = (end..end + number(0), number(1), lines..lines + number(2));
        (end, lines) = (packed.end, own.end);
        let is_sound = end <= bytes.len() && size as u64 <= MAX_UNPACKED && own.len() <= size;
        is_sound.then(|| Block { packed, size, lines: own, unpacked: OnceLock::new() })
    };
    list.as_chunks().0.iter().map(block).collect()
}

impl Lines {
    pub fn open(bytes: Arc<[u8]>) -> io::Result<Self> {
        if let Some(blocks) = listed_blocks(&bytes) {
            return Ok(Self { bytes, blocks });
        }
        let whole = Unpacked::new(decompress(&bytes)?);
        let (size, lines) = (whole.text.len(), 0..whole.starts.len() - 1);
        Ok(Self { bytes: Arc::default(), blocks: vec![Block { packed: 0..0, size, lines, unpacked: whole.into() }] })
    }

    pub fn count(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.lines.end)
    }

    fn block_of(&self, index: usize) -> Option<&Block> {
        self.blocks.get(self.blocks.partition_point(|block| block.lines.end <= index))
    }

    fn unpack(&self, block: &Block) -> Unpacked {
        let mut text = String::with_capacity(block.size);
        let _ =
            DeflateDecoder::new(&self.bytes[block.packed.clone()]).take(block.size as u64).read_to_string(&mut text);
        Unpacked::new(text)
    }

    /// A line that is not there is empty.
    pub fn read<T>(&self, index: usize, read: impl FnOnce(&str) -> T) -> T {
        match self.block_of(index) {
            None => read(""),
            // It may take megabytes, so it is not kept.
            Some(block) if block.lines.len() == 1 && block.unpacked.get().is_none() => read(self.unpack(block).line(0)),
            Some(block) => read(block.unpacked.get_or_init(|| self.unpack(block)).line(index - block.lines.start)),
        }
    }

    pub fn length(&self, index: usize) -> usize {
        let alone = self.block_of(index).filter(|block| block.lines.len() == 1);
        alone.map_or_else(|| self.read(index, str::len), |block| block.size - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(seed: u64) -> Vec<String> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let line = |rng: &mut fastrand::Rng| {
            let length = [0, 40, 3000, 30_000, BLOCK - 1, BLOCK, 100_000][rng.usize(..7)];
            format!("{}é", rng.u64(..)).chars().cycle().take(length).collect()
        };
        (0..rng.usize(1..12)).map(|_| line(&mut rng)).collect()
    }

    #[test]
    fn each_line_reads_back_alone_and_a_plain_gzip_reader_sees_them_all() {
        for seed in 0..12 {
            let lines = lines_of(seed);
            let (text, packed) = (lines.join("\n") + "\n", compress_lines(lines.iter().cloned().map(Vec::from)));
            assert_eq!(decompress(&packed).unwrap(), text);
            for bytes in [packed, compress(text.as_bytes())] {
                let opened = Lines::open(bytes.into()).unwrap();
                assert_eq!(opened.count(), lines.len());
                for (index, line) in lines.iter().enumerate().rev() {
                    assert_eq!((opened.length(index), &opened.read(index, str::to_owned)), (line.len(), line));
                }
                assert_eq!(opened.length(lines.len()), 0);
            }
        }
    }

    #[test]
    fn the_bytes_are_those_of_a_new_encoder_whatever_was_deflated_before() {
        for seed in 0..12 {
            compress_lines(lines_of(seed + 1).into_iter().map(Vec::from));
            for text in [lines_of(seed).concat(), "a record".into(), String::new()] {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), LEVEL);
                encoder.write_all(text.as_bytes()).unwrap();
                assert!(compress(text.as_bytes()) == encoder.finish().unwrap(), "seed {seed}");
            }
        }
    }

    #[test]
    fn reading_a_line_unpacks_only_its_block() {
        let opened = Lines::open(compress_lines((0..5000).map(|it| format!("{it:0100}").into())).into()).unwrap();
        assert_eq!(opened.read(2500, str::to_owned), format!("{:0100}", 2500));
        let unpacked = opened.blocks.iter().filter(|block| block.unpacked.get().is_some());
        assert_eq!((unpacked.count(), opened.blocks.len()), (1, 8));
    }

    #[test]
    fn a_damaged_list_causes_no_panic() {
        let packed = compress_lines((0..2000).map(|it| format!("{it:0100}").into()));
        for at in 0..LIST_START + 4 * LISTED {
            let mut damaged = packed.clone();
            damaged[at] ^= 0x81;
            let Ok(opened) = Lines::open(damaged.into()) else { continue };
            assert!([0, 700, 1999].into_iter().all(|index| opened.length(index) <= 100));
        }
    }
}
