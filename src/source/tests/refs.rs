//! Which commit a ref, an id or a range leads to, and what its tree shows.

use super::*;
use crate::model::tree::Node;

/// Runs `check` on a local repository, behind `git daemon` and behind HTTP.
async fn on_each_transport(check: impl AsyncFn(&mut Scene)) {
    check(&mut Scene::new()).await;
    let mut scene = Scene::new();
    let _daemon = scene.repo.serve();
    check(&mut scene).await;
    let mut scene = Scene::new();
    let _server = scene.serve_http();
    check(&mut scene).await;
}

#[tokio::test]
async fn force_pushes_moved_tags_and_deleted_refs_are_followed() {
    on_each_transport(async |scene| {
        let scene = &*scene;
        let at = async |name: &str| scene.head(json!({"ref": name})).await.map(|it| (text(&it, "a"), it.revision.id));
        assert_refused(at("HEAD").await, "has no commits");
        let first = scene.commit("1");
        scene.repo.git(&["tag", "light"]);
        scene.repo.git(&["tag", "-am", "Release", "v1"]);
        scene.repo.git(&["branch", "side"]);
        let second = scene.commit("2");
        assert_eq!(at("main").await.unwrap(), ("2".into(), second.clone()));
        for name in ["light", "v1", "refs/tags/v1", "side"] {
            assert_eq!(at(name).await.unwrap(), ("1".into(), first.clone()), "{name}");
        }
        scene.repo.git(&["tag", "-fam", "Again", "v1"]);
        scene.repo.git(&["branch", "-D", "side"]);
        scene.repo.git(&["reset", "-q", "--hard", &first]);
        let rewritten = scene.commit("3");
        assert_eq!(at("HEAD").await.unwrap(), ("3".into(), rewritten));
        assert_eq!(at("v1").await.unwrap(), ("2".into(), second));
        assert_refused(at("side").await, "has no branch or tag side");
        scene.repo.git(&["tag", "main"]);
        assert_refused(at("main").await, "both a branch and a tag");
    })
    .await;
}

#[tokio::test]
async fn a_commit_that_no_ref_points_at_is_found_by_id_short_id_or_expression() {
    on_each_transport(async |scene| {
        let commits = ["0", "1", "2", "3"].map(|value| scene.commit(value));
        scene.head(json!({})).await.unwrap();
        assert_eq!(text(&scene.head(json!({"ref": commits[0]})).await.unwrap(), "a"), "0");
        assert_eq!(scene.at(&commits[1][..8]).await.unwrap().revision.id, commits[1]);
        assert_eq!(scene.at("main~1").await.unwrap().revision.id, commits[2]);
        assert_eq!(scene.at("origin/main").await.unwrap().revision.id, commits[3]);
        assert_refused(scene.head(json!({"ref": commits[1][..4]})).await, "has no branch or tag");
        assert_refused(scene.at(&"1".repeat(40)).await, "has no commit 1111");
        scene.commit("4");
        assert_eq!(text(&scene.head(json!({})).await.unwrap(), "a"), "4");
    })
    .await;
}

#[tokio::test]
async fn a_commit_far_back_is_found_and_a_fruitless_search_is_not_repeated() {
    let scene = Scene::new();
    let old = scene.commit("old");
    (0..70).for_each(|_| drop(scene.repo.git(&["commit", "-q", "--allow-empty", "-m", "More"])));
    let server = scene.serve_http();
    assert_eq!(text(&scene.at(&old).await.unwrap(), "a"), "old");
    assert_refused(scene.at(&"2".repeat(40)).await, "has no commit");
    let fetches = count(&server, "POST");
    assert_refused(scene.at(&"2".repeat(40)).await, "has no commit");
    assert_eq!(count(&server, "POST"), fetches);
}

#[tokio::test]
async fn a_server_without_shallow_fetches_is_fetched_in_full() {
    let scene = Scene::new();
    let root = scene.home.path().to_owned();
    let server = Server::http(move |request| {
        let mut reply = git_backend(&root, request);
        if request.method == "GET" {
            reply.body = reply.text().replace(" shallow ", " unknown ").into();
        }
        reply
    });
    for value in ["1", "2"] {
        scene.commit(value);
        assert_eq!(text(&scene.head(json!({"repo": format!("{}/repo", server.url)})).await.unwrap(), "a"), value);
    }
}

#[tokio::test]
async fn a_ref_whose_name_is_not_text_hides_no_other() {
    on_each_transport(async |scene| {
        use std::os::unix::ffi::OsStrExt;
        scene.commit("1");
        espalier_lab::output_of(scene.repo.command().arg("branch").arg(std::ffi::OsStr::from_bytes(b"caf\xe9")));
        assert_eq!(text(&scene.head(json!({})).await.unwrap(), "a"), "1");
    })
    .await;
}

#[tokio::test]
async fn a_sha_256_repository_is_refused_by_name() {
    on_each_transport(async |scene| {
        let git = scene.repo.path.join(".git");
        ["HEAD", "config"].iter().for_each(|name| std::fs::remove_file(git.join(name)).unwrap());
        scene.repo.git(&["init", "-q", "--object-format=sha256"]);
        scene.commit("1");
        assert_refused(scene.head(json!({})).await, "SHA-256 repository");
    })
    .await;
}

#[tokio::test]
async fn a_commit_and_a_folder_show_the_same_tree_and_follow_no_link() {
    let scene = Scene::new();
    scene.repo.write("d/b", "12345").write("d.x", "");
    std::os::unix::fs::symlink("d", scene.repo.path.join("link")).unwrap();
    scene.commit("1");
    for spec in [json!({}), json!({"dir": scene.repo.path})] {
        let tree = scene.head(spec).await.unwrap().tree;
        let expected = [("a", Node::File), ("d", Node::Folder), ("d.x", Node::File), ("link", Node::Link("d".into()))];
        assert_eq!(tree.list("").unwrap(), expected.map(|(name, node)| (name.to_owned(), node)));
        assert_eq!(["link/b", "a/b", "absent", ".git/HEAD"].map(|path| tree.node(path).unwrap()), [const { None }; 4]);
        assert!(tree.read("link/b", 9).is_err() && tree.read("link", 9).is_err() && tree.list("link").is_err());
        assert_eq!(tree.read("d/b", 5).unwrap(), b"12345");
        assert_eq!(tree.read("d/b", 4).unwrap_err().code, Code::Limit);
    }
    let ids = async || scene.head(json!({})).await.map(|it| ["", "d"].map(|path| it.tree.content_id(path))).unwrap();
    let before = ids().await;
    scene.commit("2");
    let after = ids().await;
    assert!(before[0] != after[0] && before[1] == after[1] && after[1].is_some());
}

#[tokio::test]
async fn a_tree_with_a_name_that_leads_out_of_it_is_refused() {
    let scene = Scene::new();
    scene.commit("1");
    let blob = hex::decode(scene.repo.git(&["rev-parse", "HEAD:a"])).unwrap();
    for names in [["..", "a"], ["a", "b/c"]] {
        scene.repo.write("tree", names.map(|name| [format!("100644 {name}\0").as_bytes(), &blob].concat()).concat());
        let tree = scene.repo.git(&["hash-object", "-t", "tree", "-w", "--literally", "tree"]);
        let commit = scene.repo.git(&["commit-tree", "-m", "Odd", &tree]);
        assert_refused(scene.at(&commit).await.unwrap().tree.list(""), "unsafe or repeated name");
    }
}

#[tokio::test]
async fn among_tags_of_one_version_the_newest_commit_wins() {
    on_each_transport(async |scene| {
        for (tag, year) in [("1.0.0+c", 2020), ("1.0.0+a", 2022), ("v1.0.0+b", 2021), ("0.9.0", 2023)] {
            scene.commit(tag);
            let mut amend = scene.repo.command();
            amend.args(["commit", "-q", "--amend", "--no-edit"]);
            assert!(amend.env("GIT_COMMITTER_DATE", format!("{year}-01-01T00:00:00Z")).status().unwrap().success());
            scene.repo.git(&["tag", tag]);
        }
        assert_eq!(text(&scene.head(json!({"semver": "*"})).await.unwrap(), "a"), "1.0.0+a");
    })
    .await;
}

#[tokio::test]
async fn argo_cd_follows_a_branch_named_like_a_range_until_a_tag_fits() {
    let scene = Scene::new();
    let spec = json!({"semver": "1.x", "readAs": "argocd"});
    scene.commit("branch");
    scene.repo.git(&["branch", "1.x"]);
    scene.commit("tag");
    assert_refused(scene.head(json!({"semver": "1.x"})).await, "no tag in the range");
    assert_eq!(text(&scene.head(spec.clone()).await.unwrap(), "a"), "branch");
    scene.repo.git(&["tag", "v1.3"]);
    assert_eq!(text(&scene.head(spec).await.unwrap(), "a"), "tag");
}

#[tokio::test]
async fn a_range_does_not_go_back_from_a_tag_that_only_its_spelling_keeps_out() {
    on_each_transport(async |scene| {
        let mut revisions = Vec::new();
        for tag in ["v1.1", "v1.2.1", "v1.3", "V1.4.0", "v2.0"] {
            revisions.push(Revision { id: scene.commit(tag), ..Revision::default() });
            scene.repo.git(&["tag", "-m", tag, tag]);
        }
        let refused = async |spec: Value| {
            let source = scene.open(spec);
            let head = source.head(Instant::now(), soon()).await.unwrap().revision;
            let reasons = futures::future::join_all(revisions.iter().map(|it| source.why_older(&head, it))).await;
            reasons.iter().map(Option::is_some).collect::<Vec<_>>()
        };
        assert_eq!(refused(json!({"semver": "1.x"})).await, [false, false, true, true, false]);
        assert_eq!(refused(json!({"semver": "1.2.x"})).await, [false; 5]);
        assert_eq!(refused(json!({"semver": "1.x", "readAs": "flux"})).await, [false; 5]);
        scene.repo.git(&["tag", "v1.4.0"]);
        assert_eq!(refused(json!({"semver": "1.x"})).await, [false; 5]);
    })
    .await;
}

#[tokio::test]
async fn the_location_of_a_link_moves_only_with_the_answer_of_the_other_repository() {
    let one = Scene::new();
    let other = Scene::new();
    let commits = [one.commit("1"), other.commit("2")];
    let link = one.home.path().join("current");
    std::os::unix::fs::symlink(&one.repo.path, &link).unwrap();
    let source = one.open(json!({"repo": link}));
    let began = std::time::Instant::now();
    source.head(began, soon()).await.unwrap();
    let first = source.location();
    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(&other.repo.path, &link).unwrap();
    assert_eq!(source.head(began, soon()).await.unwrap().revision.id, commits[0]);
    assert_eq!(source.location(), first);
    assert_eq!(source.head(std::time::Instant::now(), soon()).await.unwrap().revision.id, commits[1]);
    assert_ne!(source.location(), first);
}
