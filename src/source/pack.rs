//! Git's pack files, as far as needed to copy objects between them while they stay compressed.
//!
//! libgit2's pack builder inflates, compares and deflates every object, which takes a minute for 150 MB.

use flate2::write::ZlibEncoder;
use flate2::{Compression, CrcWriter};
use git2::{ObjectType, Oid};
use openssl::sha::{Sha1, sha1};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

const ID_BYTES: usize = 20;
const INDEX_MAGIC: &[u8] = b"\xfftOc\0\0\0\x02";
const PACK_MAGIC: &[u8] = b"PACK\0\0\0\x02";
/// In an index, this bit marks an offset as a position in the table of 64-bit offsets.
const LARGE_OFFSET: u32 = 1 << 31;
const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;

pub struct Pack {
    file: File,
    /// The entries, in file order.
    pub entries: Vec<PackEntry>,
}

#[derive(Clone, Copy)]
pub struct PackEntry {
    pub id: Oid,
    start: u64,
    end: u64,
}

/// What precedes an entry's compressed data.
pub struct Header {
    /// The type and the inflated size, as Git encodes them.
    prefix: Vec<u8>,
    /// The object that the entry is a delta against.
    pub base: Option<Oid>,
    length: usize,
}

impl PackEntry {
    pub fn size(&self) -> u64 {
        self.end - self.start
    }
}

impl Pack {
    /// A pack whose index is damaged has no entries.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let index = fs::read(path.with_extension("idx"))?;
        let end = file.metadata()?.len().saturating_sub(ID_BYTES as u64);
        Ok(Self { file, entries: entries(&index, end).unwrap_or_default() })
    }

    /// Returns `None` if the entry's header is corrupt.
    pub fn header(&self, entry: &PackEntry) -> Option<Header> {
        let mut bytes = vec![0; entry.size().min(32) as usize];
        self.file.read_exact_at(&mut bytes, entry.start).ok()?;
        let (prefix, rest) = split_number(&bytes)?;
        let (base, base_length) = match prefix[0] >> 4 & 7 {
            OFFSET_DELTA => {
                let digits = split_number(rest)?.0;
                let distance = digits[1..].iter().try_fold(u64::from(digits[0] & 0x7f), |sum, digit| {
                    Some(sum.checked_add(1)?.checked_mul(128)? | u64::from(digit & 0x7f))
                })?;
                let base =
                    self.entries.binary_search_by_key(&entry.start.checked_sub(distance)?, |it| it.start).ok()?;
                (Some(self.entries[base].id), digits.len())
            }
            ID_DELTA => (Some(Oid::from_bytes(rest.get(..ID_BYTES)?).ok()?), ID_BYTES),
            _ => (None, 0),
        };
        Some(Header { prefix: prefix.to_vec(), base, length: prefix.len() + base_length })
    }
}

/// Splits off a variable-length integer: every byte but the last has its top bit set.
fn split_number(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(bytes.split_at(bytes.iter().position(|byte| byte & 0x80 == 0)? + 1))
}

/// Reads an index of version 2. `end` is where the pack's last entry ends.
fn entries(index: &[u8], mut end: u64) -> Option<Vec<PackEntry>> {
    let (counts, rest) = index.strip_prefix(INDEX_MAGIC)?.split_at_checked(256 * 4)?;
    let count = u32::from_be_bytes(*counts.last_chunk()?) as usize;
    let (ids, rest) = rest.split_at_checked(count.checked_mul(ID_BYTES)?)?;
    let (offsets, large) = rest.get(count * 4..)?.split_at_checked(count * 4)?;
    let entry = |(id, offset): (&[u8], &[u8; 4])| {
        let start = match u32::from_be_bytes(*offset) {
            small @ ..LARGE_OFFSET => small.into(),
            position => u64::from_be_bytes(*large.as_chunks().0.get((position - LARGE_OFFSET) as usize)?),
        };
        Some(PackEntry { id: Oid::from_bytes(id).ok()?, start, end: start })
    };
    let mut entries: Vec<PackEntry> =
        ids.chunks(ID_BYTES).zip(offsets.as_chunks().0).map(entry).collect::<Option<_>>()?;
    entries.sort_by_key(|entry| entry.start);
    for entry in entries.iter_mut().rev() {
        entry.end = Some(std::mem::replace(&mut end, entry.start)).filter(|end| *end > entry.start)?;
    }
    Some(entries)
}

pub struct Builder {
    folder: PathBuf,
    file: BufWriter<NamedTempFile>,
    length: u64,
    /// Each entry's checksum and offset.
    written: BTreeMap<Oid, (u32, u64)>,
}

impl Builder {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let mut file = BufWriter::with_capacity(64 << 10, NamedTempFile::new_in(folder)?);
        // The number of entries is filled in at the end.
        let header = [PACK_MAGIC, &[0; 4]].concat();
        file.write_all(&header)?;
        Ok(Self { folder: folder.to_owned(), file, length: header.len() as u64, written: BTreeMap::new() })
    }

    pub fn has(&self, id: Oid) -> bool {
        self.written.contains_key(&id)
    }

    /// Copies an entry without inflating it. If the entry is a delta, its base must already be written.
    pub fn copy(&mut self, from: &Pack, entry: &PackEntry, header: Header) -> io::Result<()> {
        let mut head = header.prefix;
        if let Some(base) = header.base {
            // Offsets do not survive the move, so the base is named by its id.
            head[0] |= ID_DELTA << 4;
            head.extend(base.as_bytes());
        }
        let mut file = &from.file;
        file.seek(SeekFrom::Start(entry.start + header.length as u64))?;
        self.append(entry.id, head.as_slice().chain(file.take(entry.size() - header.length as u64)))
    }

    pub fn add(&mut self, id: Oid, kind: ObjectType, content: &[u8]) -> io::Result<()> {
        let number: u8 = match kind {
            ObjectType::Commit => 1,
            ObjectType::Tree => 2,
            ObjectType::Tag => 4,
            ObjectType::Blob | ObjectType::Any => 3,
        };
        let mut head = Vec::new();
        let mut last = number << 4 | (content.len() & 15) as u8;
        let mut size = content.len() >> 4;
        while size > 0 {
            head.push(last | 0x80);
            last = (size & 0x7f) as u8;
            size >>= 7;
        }
        head.push(last);
        let mut encoder = ZlibEncoder::new(head, Compression::fast());
        encoder.write_all(content)?;
        self.append(id, encoder.finish()?.as_slice())
    }

    fn append(&mut self, id: Oid, mut entry: impl Read) -> io::Result<()> {
        let mut checked = CrcWriter::new(&mut self.file);
        let size = io::copy(&mut entry, &mut checked)?;
        self.written.insert(id, (checked.crc().sum(), self.length));
        self.length += size;
        Ok(())
    }

    /// Puts the pack in place and returns its path. Readers see it once its index is there.
    pub fn finish(self) -> io::Result<PathBuf> {
        let mut pack = self.file.into_inner()?;
        pack.as_file().write_all_at(&(self.written.len() as u32).to_be_bytes(), PACK_MAGIC.len() as u64)?;
        pack.rewind()?;
        let mut hasher = Sha1::new();
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = pack.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        let checksum = hasher.finish();
        pack.write_all(&checksum)?;
        let mut index = NamedTempFile::new_in(&self.folder)?;
        index.write_all(&index_of(&self.written, &checksum))?;
        let path = self.folder.join(format!("pack-{}.pack", hex::encode(checksum)));
        pack.persist(&path)?;
        index.persist(path.with_extension("idx"))?;
        Ok(path)
    }
}

fn index_of(entries: &BTreeMap<Oid, (u32, u64)>, pack_checksum: &[u8]) -> Vec<u8> {
    let ids: Vec<&[u8]> = entries.keys().map(Oid::as_bytes).collect();
    let mut index = INDEX_MAGIC.to_vec();
    let mut large = Vec::new();
    index.extend((0..=255).flat_map(|first| (ids.partition_point(|id| id[0] <= first) as u32).to_be_bytes()));
    index.extend(ids.concat());
    index.extend(entries.values().flat_map(|(checksum, _)| checksum.to_be_bytes()));
    for &(_, offset) in entries.values() {
        if offset < LARGE_OFFSET.into() {
            index.extend((offset as u32).to_be_bytes());
        } else {
            index.extend((LARGE_OFFSET + large.len() as u32 / 8).to_be_bytes());
            large.extend(offset.to_be_bytes());
        }
    }
    index.extend(large.iter().chain(pack_checksum));
    index.extend(sha1(&index));
    index
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_is_read_back_with_its_large_offsets_and_a_damaged_one_never_panics() {
        let offsets = [12, 500, 3 << 30, 5 << 30];
        let id = |offset: u64| Oid::from_bytes(&sha1(&offset.to_be_bytes())).unwrap();
        let index = index_of(&offsets.iter().map(|offset| (id(*offset), (0, *offset))).collect(), &[0; ID_BYTES]);
        let read: Vec<_> = entries(&index, 6 << 30).unwrap().iter().map(|it| (it.id, it.start, it.end)).collect();
        let ends = [500, 3 << 30, 5 << 30, 6 << 30];
        assert_eq!(read, offsets.into_iter().zip(ends).map(|(start, end)| (id(start), start, end)).collect::<Vec<_>>());
        for position in 0..index.len() {
            let mut damaged = index.clone();
            damaged[position] ^= 0xff;
            let found = [&damaged, &index[..position]].map(|index| entries(index, 6 << 30));
            assert!(found.iter().flatten().flatten().all(|entry| entry.size() > 0));
        }
    }
}
