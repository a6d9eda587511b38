//! Hearing of changes to a file or folder. It is only a hint, so there is always a poll as well.

use crate::cluster::locked;
use notify::event::ModifyKind;
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// An editor or a checkout has finished when nothing has happened for this long.
const QUIET: Duration = Duration::from_millis(150);
const MAX_BURST: Duration = Duration::from_secs(3);
/// How long a file's writer may take to close it.
const MAX_WRITING: Duration = Duration::from_secs(60);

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
        let changes = Changes::of(path, Duration::MAX);
        followed.insert(path.into(), Arc::downgrade(&changes._shared));
        changes
    }
}

impl Changes {
    /// A change is also assumed whenever none has been heard of for `poll`.
    pub fn of(path: &Path, poll: Duration) -> Self {
        let (sender, settled) = watch::channel(Instant::now());
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let relay = sender.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = relay.closed() => {}
                () = relay_changes(&path, poll, &relay) => {}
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

/// What the watchers of one path have heard.
#[derive(Default)]
struct Heard {
    stirred: Notify,
    /// Whether the path is a file that is written to and not closed yet. A slow writer may pause for long.
    is_half_written: AtomicBool,
}

impl Heard {
    async fn end_of_burst(&self) {
        loop {
            let burst = async { while timeout(QUIET, self.stirred.notified()).await.is_ok() {} };
            let _ = timeout(MAX_BURST, burst).await;
            if !self.is_half_written.load(Ordering::Relaxed) {
                return;
            }
        }
    }
}

async fn relay_changes(path: &Path, poll: Duration, settled: &watch::Sender<Instant>) {
    let heard = Arc::new(Heard::default());
    let mut has_warned = false;
    let mut _watcher = None;
    loop {
        // Anew after every change, since a link may now lead elsewhere, or the folder may have been replaced.
        let watched = path.to_owned();
        let hearing = heard.clone();
        match tokio::task::spawn_blocking(move || start_watcher(&watched, hearing)).await {
            Ok(Ok(watcher)) => _watcher = Some(watcher),
            Ok(Err(error)) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!("cannot watch {}, so changes are found by polling: {error}", path.display());
            }
            _ => {}
        }
        // The first covers what changed while the watcher was being set up.
        settled.send_replace(Instant::now());
        let _ = timeout(poll, heard.stirred.notified()).await;
        if timeout(MAX_WRITING, heard.end_of_burst()).await.is_err() {
            heard.is_half_written.store(false, Ordering::Relaxed);
        }
    }
}

fn start_watcher(path: &Path, heard: Arc<Heard>) -> notify::Result<RecommendedWatcher> {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let ways = [path.to_owned(), real.clone()];
    let on_event = move |event: notify::Result<Event>| {
        match event.as_ref().ok().filter(|event| event.paths.iter().any(|at| ways.contains(at))).map(|it| it.kind) {
            Some(EventKind::Modify(ModifyKind::Data(_))) => heard.is_half_written.store(true, Ordering::Relaxed),
            None | Some(EventKind::Modify(ModifyKind::Metadata(_))) => {}
            // It is closed, or the name is another file's now.
            Some(_) => heard.is_half_written.store(false, Ordering::Relaxed),
        }
        let is_foreign = |event: Event| !event.need_rescan() && !event.paths.iter().any(|at| concerns(at, &ways));
        if !event.is_ok_and(is_foreign) {
            heard.stirred.notify_one();
        }
    };
    // The default would report our own reads. This close is only that of a writer.
    let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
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
        let mut changes = Changes::of(&at("current/deploy"), Duration::MAX);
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
        let mut changes = Changes::of(&file, Duration::MAX);
        hears(&mut changes).await;
        fs::write(scratch.path().join("agent.log"), fs::read(&file).unwrap()).unwrap();
        assert!(timeout(QUIET * 3, changes.next()).await.is_err());
        fs::write(&file, "b").unwrap();
        hears(&mut changes).await;
    }

    #[tokio::test]
    async fn a_file_is_half_written_from_a_write_until_its_writer_closes_it() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("espalier.yaml");
        let heard = Arc::new(Heard::default());
        let _watcher = start_watcher(&file, heard.clone()).unwrap();
        let becomes = async |state| {
            let wait = async {
                while heard.is_half_written.load(Ordering::Relaxed) != state {
                    heard.stirred.notified().await;
                }
            };
            timeout(Duration::from_secs(20), wait).await.is_ok()
        };
        let mut writer = fs::File::create(&file).unwrap();
        writer.write_all(b"half").unwrap();
        assert!(becomes(true).await);
        drop(writer);
        assert!(becomes(false).await);
    }

    #[tokio::test]
    async fn a_poll_comes_without_a_change() {
        let scratch = tempfile::tempdir().unwrap();
        let mut changes = Changes::of(&scratch.path().join("espalier.yaml"), Duration::from_millis(1));
        hears(&mut changes).await;
        hears(&mut changes).await;
    }

    #[tokio::test]
    async fn a_half_written_file_is_no_change_yet_despite_a_reader_and_a_poll() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("espalier.yaml");
        let mut changes = Changes::of(&file, QUIET * 2);
        hears(&mut changes).await;
        let mut writer = fs::File::create(&file).unwrap();
        writer.write_all(b"half").unwrap();
        fs::read(&file).unwrap();
        assert!(timeout(QUIET * 5, changes.next()).await.is_err());
        drop(writer);
        hears(&mut changes).await;
    }
}
