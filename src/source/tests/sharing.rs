//! What Syncs share, and how a wait ends.

use super::*;
use futures::future::join_all;
use std::io::{Read, Write};
use std::net::TcpListener;

#[tokio::test]
async fn many_syncs_of_one_repository_share_one_listing_and_one_fetch() {
    let scene = Scene::new();
    let server = scene.serve_http();
    let poll = async || {
        let since = Instant::now();
        let sources = (0..200).map(|n| scene.open(json!({"path": format!("app-{n}")})));
        let checkouts = join_all(sources.map(async |source| source.head(since, soon()).await.unwrap())).await;
        let head = scene.repo.head();
        assert!(checkouts.iter().all(|checkout| checkout.revision.id == head));
    };
    scene.commit("1");
    poll().await;
    let fetch = count(&server, "POST");
    assert!(count(&server, "GET") == 1 && fetch <= 2);
    poll().await;
    assert_eq!((count(&server, "GET"), count(&server, "POST")), (2, fetch));
    scene.commit("2");
    poll().await;
    assert_eq!((count(&server, "GET"), count(&server, "POST")), (3, 2 * fetch));
}

#[tokio::test]
async fn a_failure_is_shared_too_and_a_cached_commit_needs_no_remote() {
    let mut scene = Scene::new();
    let mut daemon = scene.repo.serve();
    let commit = scene.commit("1");
    scene.head(json!({})).await.unwrap();
    daemon.stop();
    scene.restart();
    let since = Instant::now();
    assert_refused(scene.head(json!({})).await, "cannot connect");
    assert_eq!(text(&scene.at(&commit).await.unwrap(), "a"), "1");
    daemon.start();
    assert_refused(scene.open(json!({"ref": "main"})).head(since, soon()).await, "cannot connect");
    assert_eq!(scene.head(json!({})).await.unwrap().revision.id, commit);
}

#[tokio::test]
async fn a_caller_that_sets_its_future_aside_holds_up_nobody() {
    let scene = Scene::new();
    let _server = scene.serve_http();
    scene.commit("1");
    for spec in [json!({}), json!({"dir": scene.repo.path})] {
        let source = scene.open(spec);
        let mut set_aside = [0, 1].map(|_| Box::pin(source.head(Instant::now(), soon())));
        for future in &mut set_aside {
            assert!(futures::poll!(future).is_pending());
        }
        source.head(Instant::now(), Instant::now() + Duration::from_secs(20)).await.unwrap();
    }
}

/// Accepts one connection, says `greeting` and no more, and ends when the client hangs up.
fn silent_server(greeting: Vec<u8>) -> (u16, tokio::task::JoinHandle<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let hung_up = tokio::task::spawn_blocking(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(&greeting).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        socket.read_to_end(&mut Vec::new()).is_ok()
    });
    (port, hung_up)
}

#[tokio::test]
async fn the_deadline_or_a_dropped_future_hangs_up_on_a_silent_remote() {
    let scene = &Scene::new();
    let line = |text: &str| format!("{:04x}{text}", text.len() + 4);
    let listing = line(&format!("{} HEAD\0multi_ack side-band-64k shallow\n", "1".repeat(40)));
    let half_a_pack = format!("{listing}00000000{}{}", line("NAK\n"), line("\u{1}PACK\0\0\0\u{2}\0\0\0\u{3}"));
    let cases =
        [("http", ""), ("https", ""), ("ssh", ""), ("ssh", "SSH-2.0-Lab\r\n"), ("git", ""), ("git", &half_a_pack)];
    let runs = cases.into_iter().flat_map(|case| [(case, true), (case, false)]);
    join_all(runs.map(async |((scheme, greeting), is_dropped)| {
        let (port, hung_up) = silent_server(greeting.into());
        let source = scene.open(json!({"repo": format!("{scheme}://u:marker@127.0.0.1:{port}/r")}));
        let brief = Instant::now() + Duration::from_secs(2);
        if is_dropped {
            assert!(tokio::time::timeout_at(brief.into(), source.head(Instant::now(), soon())).await.is_err());
        } else {
            let problem = source.head(Instant::now(), brief).await.err().unwrap();
            assert_eq!(problem.message, format!("timed out waiting for {scheme}://127.0.0.1:{port}/r"));
        }
        assert!(hung_up.await.unwrap(), "{scheme} left its connection open");
    }))
    .await;
}
