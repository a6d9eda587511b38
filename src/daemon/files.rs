//! Hearing of changes to a file or folder. It is only a hint: whoever listens also polls.

use crate::cluster::locked;
use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::time::timeout;

/// An editor or a checkout has finished when nothing has happened for this long.
const QUIET: Duration = Duration::from_millis(150);
/// A single file is whole once its writer has closed it. This is time enough for a script to open it again.
const CLOSED: Duration = Duration::from_millis(25);
const MAX_BURST: Duration = Duration::from_secs(3);

/// The paths that are followed. Each has one watcher, since the kernel allows a user few.
#[derive(Default)]
pub struct Folders(Mutex<HashMap<PathBuf, Weak<watch::Sender<Instant>>>>);

/// The changes to one path, until dropped.
pub struct Changes {
    settled: watch::Receiver<Instant>,
    _shared: Arc<watch::Sender<Instant>>,
}

impl Folders {
    pub fn follow(&self, path: &Path) -> Changes {
        let mut followed = locked(&self.0);
        followed.retain(|_, sender| sender.strong_count() > 0);
        if let Some(sender) = followed.get(path).and_then(Weak::upgrade) {
            return Changes { settled: sender.subscribe(), _shared: sender };
        }
        let changes = Changes::of(path);
        followed.insert(path.into(), Arc::downgrade(&changes._shared));
        changes
    }
}

impl Changes {
    pub fn of(path: &Path) -> Self {
        let (sender, settled) = watch::channel(Instant::now());
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let relay = sender.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = relay.closed() => {}
                () = relay_changes(&path, &relay) => {}
            }
        });
        Self { settled, _shared: Arc::new(sender) }
    }

    /// When the next burst of changes ended.
    pub async fn next(&mut self) -> Instant {
        // The sender is held beside it, so it cannot be gone.
        let _ = self.settled.changed().await;
        *self.settled.borrow_and_update()
    }
}

/// What a watcher has heard.
#[derive(Clone, Copy, Default)]
struct Heard {
    changes: u64,
    /// The burst is over if the last event is followed by none for this long.
    pause: Duration,
}

impl Heard {
    fn note(&mut self, kind: EventKind, is_file: bool) {
        // Reads, ours among them, start no burst.
        self.changes += u64::from(!kind.is_access());
        self.pause = match kind {
            EventKind::Access(AccessKind::Close(AccessMode::Write)) if is_file => CLOSED,
            // The close is still to come, however slow the writer is.
            EventKind::Access(AccessKind::Open(_)) | EventKind::Modify(ModifyKind::Data(_)) if is_file => MAX_BURST,
            _ => QUIET,
        };
    }
}

async fn relay_changes(path: &Path, settled: &watch::Sender<Instant>) {
    let (hearing, mut heard) = watch::channel(Heard::default());
    let mut has_warned = false;
    let mut _watcher = None;
    loop {
        let told = heard.borrow().changes;
        // Anew after every change, since a link may now lead elsewhere, or the folder may have been replaced.
        let (watched, hearing) = (path.to_owned(), hearing.clone());
        match tokio::task::spawn_blocking(move || start_watcher(&watched, hearing)).await {
            Ok(Ok(watcher)) => _watcher = Some(watcher),
            Ok(Err(error)) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!("cannot watch {}, so changes are found by polling: {error}", path.display());
            }
            _ => {}
        }
        // The first covers what changed while the watcher was being set up.
        settled.send_replace(Instant::now());
        let _ = heard.wait_for(|heard| heard.changes > told).await;
        let burst = async {
            loop {
                let pause = heard.borrow_and_update().pause;
                if timeout(pause, heard.changed()).await.is_err() {
                    break;
                }
            }
        };
        let _ = timeout(MAX_BURST, burst).await;
    }
}

fn start_watcher(path: &Path, hearing: watch::Sender<Heard>) -> notify::Result<RecommendedWatcher> {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let ways = [path.to_owned(), real.clone()];
    let is_file = real.is_file();
    let on_event = move |event: notify::Result<Event>| {
        let kind = event.as_ref().map_or(EventKind::Other, |event| event.kind);
        // Listing a folder on the way to the file is no access to the file.
        let matters = |at: &PathBuf| if kind.is_access() { ways.contains(at) } else { concerns(at, &ways) };
        if !event.is_ok_and(|event| !event.need_rescan() && !event.paths.iter().any(matters)) {
            hearing.send_modify(|heard| heard.note(kind, is_file));
        }
    };
    // In a folder, one file's close says nothing of the others, and every pass would report its reads.
    let kinds = if is_file { EventKindMask::ALL } else { EventKindMask::CORE };
    let config = Config::default().with_event_kinds(kinds).with_follow_symlinks(false);
    let mut watcher = RecommendedWatcher::new(on_event, config)?;
    let links = path.ancestors().filter(|step| step.is_symlink());
    for step in links.chain([path, &real]) {
        // A folder above may be unreadable, and then only a replacement goes unheard.
        if let Some(above) = step.ancestors().skip(1).find(|above| above.is_dir()) {
            let _ = watcher.watch(above, RecursiveMode::NonRecursive);
        }
    }
    if real.is_dir() {
        watcher.watch(&real, RecursiveMode::Recursive)?;
    }
    Ok(watcher)
}

/// Whether a change at `at` can alter what is found by one of these ways.
fn concerns(at: &Path, ways: &[PathBuf]) -> bool {
    // A mounted ConfigMap changes by a rename of this link, and its files' own names are never touched.
    at.ends_with("..data") || ways.iter().any(|way| at.starts_with(way) || way.starts_with(at))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;
    use std::io::Write as _;
    use std::os::unix::fs::symlink;

    async fn hears(changes: &mut Changes) {
        timeout(Duration::from_secs(20), changes.next()).await.expect("a change");
    }

    #[tokio::test]
    async fn a_folder_is_followed_as_it_appears_and_as_a_link_to_it_is_swapped() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        let mut changes = Changes::of(&at("current/deploy"));
        hears(&mut changes).await;
        for version in ["one", "two"] {
            fs::create_dir_all(at(&format!("{version}/deploy/sub"))).unwrap();
            symlink(version, at("next")).unwrap();
            fs::rename(at("next"), at("current")).unwrap();
            hears(&mut changes).await;
            fs::write(at(&format!("{version}/deploy/sub/a.yaml")), "a").unwrap();
            hears(&mut changes).await;
        }
    }

    #[tokio::test]
    async fn reading_a_file_and_writing_its_neighbour_are_no_change() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("espalier.yaml");
        fs::write(&file, "a").unwrap();
        let mut changes = Changes::of(&file);
        hears(&mut changes).await;
        fs::write(scratch.path().join("agent.log"), fs::read(&file).unwrap()).unwrap();
        assert!(timeout(QUIET * 3, changes.next()).await.is_err());
        fs::write(&file, "b").unwrap();
        hears(&mut changes).await;
    }

    #[tokio::test]
    async fn a_file_that_is_being_written_is_no_change_until_it_is_closed() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("espalier.yaml");
        fs::write(&file, "a").unwrap();
        let mut changes = Changes::of(&file);
        hears(&mut changes).await;
        let mut writer = fs::File::create(&file).unwrap();
        writer.write_all(b"half").unwrap();
        assert!(timeout(QUIET * 3, changes.next()).await.is_err());
        drop(writer);
        hears(&mut changes).await;
    }

    #[test]
    fn only_the_close_of_a_single_file_shortens_the_wait() {
        use notify::event::{CreateKind, DataChange};
        let written = EventKind::Modify(ModifyKind::Data(DataChange::Any));
        let opened = EventKind::Access(AccessKind::Open(AccessMode::Any));
        let closed = |mode| EventKind::Access(AccessKind::Close(mode));
        let after = |kinds: &[EventKind], is_file| {
            let mut heard = Heard::default();
            kinds.iter().for_each(|kind| heard.note(*kind, is_file));
            heard.pause
        };
        assert_eq!(after(&[written, closed(AccessMode::Write)], true), CLOSED);
        assert_eq!(after(&[written, closed(AccessMode::Write), opened], true), MAX_BURST);
        assert_eq!(after(&[written, opened, closed(AccessMode::Read)], true), QUIET);
        assert_eq!(after(&[EventKind::Create(CreateKind::File)], true), QUIET);
        assert_eq!(after(&[written], false), QUIET);
    }
}
