//! The ledger's stored form. docs/ledger.md describes it; every later release must read what this writes.

use crate::cluster::locked;
use crate::model::chart::Output;
use crate::model::ledger::{Entries, Entry, LedgerRoot};
use crate::model::{ObjectId, limits, release};
use flate2::read::MultiGzDecoder;
use flate2::write::ZlibEncoder;
use flate2::{Compress, Compression};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{Read as _, Write as _};
use std::sync::Mutex;

pub const FORMAT: u32 = 1;
/// Small enough that one change rewrites little, and that a piece fits a Secret with room to spare.
const PIECE_ENTRIES: usize = 512;
/// The root is written twice by every pass that changes something, so it stays small.
const MAX_AMENDMENTS: usize = 32;
/// The bytes of name, path and images that count as one entry.
const ENTRY_TEXT: usize = 1024;
/// Below this many bytes of JSON, compressing takes longer than sending what it would save.
const WORTH_COMPRESSING: usize = 8 << 10;

pub type Rows = Vec<(ObjectId, Entry)>;

/// The content of the root Secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    pub format: u32,
    /// Differs for every record, so that a writer knows its own after a lost reply.
    pub token: String,
    #[serde(flatten)]
    pub root: LedgerRoot,
    /// All entries, or with pieces the amendments: those that are newer than their row in a piece.
    pub entries: Rows,
    /// The Secrets that hold the entries; an entry's place follows from its identity.
    pub pieces: Vec<String>,
}

impl Head {
    /// The identities of the amendments, in order.
    pub fn amended(&self) -> Vec<ObjectId> {
        let amendments = self.entries.iter().filter(|_| !self.pieces.is_empty());
        let mut ids: Vec<_> = amendments.map(|(id, _)| id.clone()).collect();
        ids.sort();
        ids
    }
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    Damaged,
    Newer(u32),
}

pub fn encode(content: &impl Serialize) -> std::io::Result<Vec<u8>> {
    // Setting up a compressor costs several times as much as compressing a small ledger, so they are kept: at most one
    // of each level for each of the runtime's few threads.
    static SPARES: [Mutex<Vec<ZlibEncoder<Vec<u8>>>>; 2] = [const { Mutex::new(Vec::new()) }; 2];
    let mut json = Vec::with_capacity(WORTH_COMPRESSING);
    serde_json::to_writer(&mut json, content)?;
    let (level, spares) = match json.len() {
        ..WORTH_COMPRESSING => (Compression::none(), &SPARES[0]),
        _ => (Compression::fast(), &SPARES[1]),
    };
    let new = || ZlibEncoder::new_with_compress(Vec::new(), Compress::new_gzip(level, 15));
    let mut zipper = locked(spares).pop().unwrap_or_else(new);
    zipper.write_all(&json)?;
    let zipped = zipper.reset(Vec::new())?;
    locked(spares).push(zipper);
    Ok(zipped)
}

pub fn decode_head(stored: &[u8]) -> Result<Head, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let json = unzip(stored, limits::DECOMPRESSED_BYTES)?;
    match parse::<Versioned>(&json)?.format {
        FORMAT => parse::<Head>(&json).map(|mut head| {
            release::number(&mut head.root.history, head.root.applied.as_ref(), head.root.rendered);
            head
        }),
        0 => Err(Unreadable::Damaged),
        newer => Err(Unreadable::Newer(newer)),
    }
}

pub fn decode_piece(stored: &[u8]) -> Result<Rows, Unreadable> {
    parse(&unzip(stored, limits::DECOMPRESSED_BYTES)?)
}

pub fn decode_roster(stored: &[u8]) -> Result<crate::model::roster::Roster, Unreadable> {
    parse(&unzip(stored, crate::model::limits::DECOMPRESSED_BYTES)?)
}

pub fn decode_output(stored: &[u8]) -> Result<Output, Unreadable> {
    parse(&unzip(stored, limits::RENDERED_BYTES)?)
}

fn unzip(stored: &[u8], limit: u64) -> Result<Vec<u8>, Unreadable> {
    let mut json = Vec::new();
    // Past the limit the JSON is cut short, and so fails to parse.
    let mut reader = MultiGzDecoder::new(stored).take(limit);
    reader.read_to_end(&mut json).map_err(|_| Unreadable::Damaged)?;
    Ok(json)
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, Unreadable> {
    serde_json::from_slice(json).map_err(|_| Unreadable::Damaged)
}

/// The number of entries, where one with a very long name or path counts as several: RBAC names have no limit.
pub fn weight<'a>(entries: impl IntoIterator<Item = (&'a ObjectId, &'a Entry)>) -> usize {
    let text = |entry: &Entry| entry.source.file.len() + entry.images.iter().map(String::len).sum::<usize>();
    entries.into_iter().map(|(id, entry)| 1 + (id.name.len() + text(entry)) / ENTRY_TEXT).sum()
}

/// The rows with which the root turns the pieces of `before` into `after`, or `None` if pieces must be written.
/// `amended` are the rows that it has now.
pub fn amendments(before: &Entries, amended: &[ObjectId], after: &Entries) -> Option<Rows> {
    if before.len() != after.len() {
        return None;
    }
    let mut rows = Vec::new();
    for ((id, old), (new_id, new)) in before.iter().zip(after) {
        if id != new_id || old != new && !is_update(old, new) || rows.len() > MAX_AMENDMENTS {
            return None;
        }
        rows.extend((old != new || amended.binary_search(id).is_ok()).then_some((id, new)));
    }
    let fits = weight(rows.iter().copied()) <= MAX_AMENDMENTS;
    fits.then(|| rows.into_iter().map(|(id, entry)| (id.clone(), entry.clone())).collect())
}

/// Whether only what an ordinary update changes differs. An earlier release drops the amendments when it writes,
/// which must not cost an object its protection or its hold.
fn is_update(old: &Entry, new: &Entry) -> bool {
    let Entry { body, seen, source, images, .. } = new.clone();
    *new == Entry { body, seen, source, images, ..old.clone() }
}

/// How many pieces `entries` need; none while they fit the root. It stays at `now` where it can, since a change
/// of count rewrites them all.
pub fn piece_count(entries: usize, now: usize) -> usize {
    let needed = if entries <= PIECE_ENTRIES { 0 } else { entries.div_ceil(PIECE_ENTRIES).next_power_of_two() };
    if now > needed && entries * 4 > now * PIECE_ENTRIES { now } else { needed }
}

pub fn split(entries: &Entries, count: usize) -> Vec<Vec<(&ObjectId, &Entry)>> {
    let mut pieces = vec![Vec::new(); count];
    for (id, entry) in entries.iter().filter(|_| count > 0) {
        pieces[place(id, count)].push((id, entry));
    }
    pieces
}

pub fn place(id: &ObjectId, count: usize) -> usize {
    (id.digest().number() % count as u128) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Owner, ledger::Ledger};

    fn head(entries: usize) -> Head {
        let row = |n| (ObjectId::new("", "ConfigMap", "shop", &format!("ops:{n} #?")), Entry::default());
        let root = Ledger::empty(&Owner::sync("ops", "shop")).root;
        Head { format: FORMAT, token: "t".into(), root, entries: (0..entries).map(row).collect(), pieces: Vec::new() }
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        let newer = encode(&serde_json::json!({"format": 2, "entries": "another shape"})).unwrap();
        assert_eq!(decode_head(&newer).err(), Some(Unreadable::Newer(2)));
        assert_eq!(decode_head(b"").err(), Some(Unreadable::Damaged));
    }

    #[test]
    fn small_and_large_ledgers_come_back_whole_and_only_large_ones_shrink() {
        for (entries, shrinks) in [(1, false), (500, true), (2, false), (400, true)] {
            let original = head(entries);
            let stored = encode(&original).unwrap();
            assert_eq!(stored.len() < serde_json::to_vec(&original).unwrap().len(), shrinks);
            assert_eq!(decode_head(&stored).unwrap().entries, original.entries);
        }
    }

    #[test]
    fn damage_is_noticed_or_harmless() {
        [head(5), head(100)].iter().for_each(damage);
    }

    fn damage(original: &Head) {
        let rounds = std::env::var("ESPALIER_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
        let mut dice = fastrand::Rng::with_seed(1);
        let stored = encode(original).unwrap();
        let json = serde_json::to_vec(original).unwrap();
        for _ in 0..500 * rounds {
            let mut damaged = stored.clone();
            damaged[dice.usize(..stored.len())] = dice.u8(..);
            damaged.truncate(if dice.bool() { usize::MAX } else { dice.usize(..stored.len()) });
            if let Ok(read) = decode_head(&damaged) {
                assert!(read.entries == original.entries && read.root == original.root);
            }
            // Behind a good checksum, anything may be written; it must only not panic.
            let mut forged = json.clone();
            forged[dice.usize(..json.len())] = dice.u8(32..127);
            let _ = parse::<Head>(&forged);
        }
    }

    #[test]
    fn the_count_of_pieces_does_not_flap() {
        assert_eq!((piece_count(512, 0), piece_count(513, 0), piece_count(512, 2), piece_count(200, 2)), (0, 2, 2, 0));
        assert_eq!((piece_count(2020, 0), piece_count(100_000, 4)), (4, 256));
    }

    #[test]
    fn the_root_takes_only_a_few_ordinary_updates() {
        let before: Entries = head(100).entries.into_iter().collect();
        let ids: Vec<_> = before.keys().cloned().collect();
        let rows = |amended: &[ObjectId], changed: &[ObjectId], change: fn(&mut Entry)| {
            let mut after = before.clone();
            changed.iter().for_each(|id| change(after.entry(id.clone()).or_default()));
            amendments(&before, amended, &after).map(|rows| rows.into_iter().map(|(id, _)| id).collect::<Vec<_>>())
        };
        let update = |entry: &mut Entry| entry.body = Some(Default::default());
        assert_eq!(rows(&ids[..2], &ids[1..3], update).as_deref(), Some(&ids[..3]));
        assert_eq!(rows(&ids[..31], &ids[99..], update).map(|it| it.len()), Some(32));
        assert_eq!(rows(&ids[..32], &ids[99..], update), None);
        assert_eq!(rows(&[], &ids[..1], |entry| entry.keep = true), None);
        assert_eq!(rows(&[], &ids[..1], |entry| entry.source.file = "a".repeat(40 << 10).into()), None);
        assert_eq!(rows(&[], &[ObjectId::of_namespace("new")], update), None);
    }

    #[test]
    fn every_entry_is_in_exactly_one_piece() {
        let entries: Entries = head(3000).entries.into_iter().collect();
        let pieces = split(&entries, 8);
        assert_eq!(pieces.iter().map(Vec::len).sum::<usize>(), 3000);
        assert!(pieces.iter().all(|piece| (300..450).contains(&piece.len())));
    }
}
