//! The cache stays small, heals, and can be shared.

use super::*;
use std::fs;

fn noise(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..40_000).map(|_| random.alphanumeric()).collect()
}

#[tokio::test]
async fn a_fetch_brings_neither_history_nor_what_the_cache_has() {
    let scene = Scene::new();
    let _server = scene.serve_http();
    let size = || scene.cached_files(".pack").iter().map(|pack| pack.metadata().unwrap().len()).sum::<u64>();
    (0..4).for_each(|seed| drop(scene.repo.write("large", noise(seed)).commit()));
    for value in ["1", "2", "3"] {
        scene.commit("skipped");
        scene.commit(value);
        assert_eq!(text(&scene.head(json!({})).await.unwrap(), "large"), noise(3));
    }
    assert!((25_000..40_000).contains(&size()), "{} bytes", size());
}

#[tokio::test]
async fn repacking_keeps_the_recent_commits_and_those_that_are_followed() {
    let scene = Scene::new();
    let mut daemon = scene.repo.serve();
    let pinned = scene.commit("pinned");
    scene.head(json!({"ref": pinned})).await.unwrap();
    let mut served = Vec::new();
    for number in 0..44 {
        scene.commit(&number.to_string());
        served.push(scene.head(json!({})).await.unwrap());
    }
    assert!(scene.cached_files(".pack").len() < 10);
    daemon.stop();
    assert_eq!(text(&scene.at(&pinned).await.unwrap(), "a"), "pinned");
    for (number, checkout) in served.iter().enumerate().skip(20) {
        assert_eq!(text(&scene.at(&checkout.revision.id).await.unwrap(), "a"), number.to_string());
    }
    assert_refused(scene.at(&served[0].revision.id).await, "cannot connect");
    daemon.start();
    assert_eq!(text(&served[0], "a"), "0");
}

/// Has Git index each pack of the cache afresh, which checks every object, and compares that with the cache's index.
fn assert_packs_are_sound(scene: &Scene) {
    for pack in scene.cached_files(".pack") {
        scene.repo.git(&["index-pack", "--verify", pack.to_str().unwrap()]);
    }
}

fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[tokio::test]
async fn repacking_leaves_a_large_pack_alone_until_most_of_it_is_unused() {
    let scene = Scene::new();
    let mut daemon = scene.repo.serve();
    let advance = async |numbers: std::ops::Range<usize>| {
        let mut served = Vec::new();
        for number in numbers {
            // Large enough to arrive as a delta against the one before.
            served.push((scene.commit(&format!("{number}{}", noise(0))), number));
            scene.head(json!({})).await.unwrap();
        }
        served
    };
    fs::write(scene.repo.path.join("asset"), random_bytes(0, 2 << 20)).unwrap();
    let first = advance(0..1).await;
    let large = scene.cached_files(".pack").remove(0);
    let written = || large.metadata().and_then(|file| file.modified()).ok();
    let when = written();
    advance(1..41).await;
    assert_eq!((scene.cached_files(".pack").len(), written()), (2, when));
    assert_packs_are_sound(&scene);
    daemon.stop();
    assert_eq!(text(&scene.at(&first[0].0).await.unwrap(), "a"), format!("0{}", noise(0)));

    daemon.start();
    scene.repo.remove("asset");
    let served = advance(41..80).await;
    let packs = scene.cached_files(".pack");
    assert!(matches!(&packs[..], [only] if only.metadata().unwrap().len() < 1 << 20), "{packs:?}");
    assert_packs_are_sound(&scene);
    daemon.stop();
    for (commit, number) in served.iter().rev().take(32) {
        assert_eq!(text(&scene.at(commit).await.unwrap(), "a"), format!("{number}{}", noise(0)));
    }
}

#[test]
fn a_copy_holds_just_the_commit_and_its_files_whatever_they_were_deltas_against() {
    let scene = Scene::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut files = [0, 1, 2].map(noise);
    let commits = [(); 8].map(|()| {
        let changed = random.usize(..3);
        let place = random.usize(..40_000);
        files[changed].insert_str(place, "changed");
        scene.repo.write_all(files.iter().enumerate().map(|(n, text)| (format!("{n}/file"), text.as_str())));
        scene.repo.write("0/twin", format!("{}twin", files[0])).commit()
    });
    for offsets in ["true", "false"] {
        scene.repo.git(&["-c", &format!("repack.useDeltaBaseOffset={offsets}"), "repack", "-adf"]);
        let mut packs = files_in(&scene.repo.path.join(".git/objects/pack"));
        packs.retain(|path| path.extension().is_some_and(|extension| extension == "pack"));
        for commit in &commits {
            let from = git2::Repository::open(&scene.repo.path).unwrap();
            let into = scratch();
            let deadline = crate::network::Deadline::until(soon());
            let copy = repack::copy(&from, &packs, &[commit.parse().unwrap()], into.path(), &deadline).unwrap();
            let ids = |arguments: &[&str]| -> std::collections::BTreeSet<git2::Oid> {
                scene.repo.git(arguments).lines().filter_map(|line| line.get(..40)?.parse().ok()).collect()
            };
            assert_eq!(
                ids(&["verify-pack", "-v", copy.to_str().unwrap()]),
                ids(&["rev-list", "--objects", "-1", commit])
            );
        }
    }
}

#[tokio::test]
async fn damage_to_any_one_file_of_the_cache_is_healed() {
    let mut scene = Scene::new();
    let _daemon = scene.repo.serve();
    scene.repo.write("large", noise(0));
    let garble: fn(&mut Vec<u8>) = |bytes| *bytes = b"damaged".to_vec();
    let flip: fn(&mut Vec<u8>) = |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 0xff;
    };
    let names = ["/HEAD", "/config", "/shallow", "/packed-refs", ".idx", ".pack", ""];
    for (name, damage) in names.map(|name| (name, garble)).into_iter().chain([(".pack", flip), (".idx", flip)]) {
        for is_followed_by_a_commit in [false, true] {
            scene.commit(&format!("before {name}"));
            scene.head(json!({})).await.unwrap();
            scene.restart();
            for file in scene.cached_files(name) {
                let mut bytes = fs::read(&file).unwrap();
                damage(&mut bytes);
                fs::remove_file(&file).and_then(|()| fs::write(&file, bytes)).unwrap();
            }
            if is_followed_by_a_commit {
                scene.commit("after");
            }
            let checkout = scene.head(json!({})).await.unwrap_or_else(|problem| panic!("{name}: {problem}"));
            assert_eq!((text(&checkout, "large"), checkout.revision.id), (noise(0), scene.repo.head()), "{name}");
        }
    }
}

#[tokio::test]
async fn what_a_killed_fetch_left_is_cleared() {
    let scene = Scene::new();
    let _daemon = scene.repo.serve();
    scene.commit("1");
    scene.head(json!({})).await.unwrap();
    let repository = scene.cached_files("/HEAD")[0].parent().unwrap().to_owned();
    let leftovers = ["objects/pack/pack_git2_1", "objects/pack/pack-1.idx", "shallow.lock", "../scratch1"];
    leftovers.iter().for_each(|name| fs::write(repository.join(name), "half").unwrap());
    scene.commit("2");
    assert_eq!(text(&scene.head(json!({})).await.unwrap(), "a"), "2");
    assert!(leftovers.iter().all(|name| !repository.join(name).exists()));
    assert_eq!(scene.cached_files(".pack").len(), 2);
}

#[tokio::test]
async fn several_agents_share_one_cache_folder() {
    let scene = Scene::new();
    let _daemon = scene.repo.serve();
    let agents: Vec<Sources> = (0..4)
        .map(|_| Sources::new(FetchSettings { cache_dir: scene.home.path().join("cache"), ..FetchSettings::default() }))
        .collect();
    for value in ["1", "2", "3"] {
        scene.commit(value);
        let sources = agents.iter().map(|agent| agent.open(scene.request(json!({}))).unwrap());
        let checkouts = futures::future::join_all(sources.map(async |it| it.head(Instant::now(), soon()).await)).await;
        assert!(checkouts.into_iter().all(|checkout| text(&checkout.unwrap(), "a") == value));
    }
    assert_eq!(scene.cached_files(".pack").len(), 3);
}

#[tokio::test]
async fn a_cache_that_nobody_has_used_for_a_month_is_removed() {
    let scene = Scene::new();
    let server = scene.serve_http();
    scene.commit("1");
    scene.head(json!({})).await.unwrap();
    fs::create_dir(scene.home.path().join("cache/git/not-ours")).unwrap();
    fs::write(scene.home.path().join("cache/git/not-ours/lock"), "").unwrap();
    let long_ago = std::time::SystemTime::now() - Duration::from_hours(24 * 31);
    scene.cached_files("").iter().for_each(|file| fs::File::open(file).unwrap().set_modified(long_ago).unwrap());
    for spelling in ["repo/.git", "repo/.git/"] {
        scene.head(json!({"repo": format!("{}/{spelling}", server.url)})).await.unwrap();
    }
    assert_eq!((scene.cached_files(".pack").len(), scene.cached_files("not-ours/lock").len()), (2, 1));
}
