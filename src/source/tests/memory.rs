//! A tree in memory answers as the real one does, or fails.

use super::*;
use crate::model::tree::Node;

#[tokio::test]
async fn only_folders_that_have_been_read_are_in_memory() {
    let scene = Scene::new();
    scene.repo.write("apps/shop/a.yaml", "1").write("apps/blog/a.yaml", "2").commit();
    let tree = scene.head(json!({})).await.unwrap().tree;
    let memory = tree.in_memory().unwrap();
    assert!(memory.node("apps/absent").is_err() && memory.content_id("apps").is_none());
    let listed = tree.list("apps/shop").unwrap();
    assert_eq!(memory.list("apps/shop").unwrap(), listed);
    assert_eq!(memory.node("apps/absent").unwrap(), None);
    assert_eq!(memory.content_id("apps/shop/a.yaml").unwrap(), tree.content_id("apps/shop/a.yaml").unwrap());
    assert!(memory.read("apps/shop/a.yaml", 10).is_err() && memory.node("apps/blog/a.yaml").is_err());

    scene.repo.write("apps/shop/b.yaml", "3").commit();
    let newer = scene.head(json!({})).await.unwrap().tree;
    assert!(newer.in_memory().unwrap().list("apps/shop").is_err());
}

#[tokio::test]
async fn links_submodules_and_long_searches_are_left_to_the_real_tree() {
    let scene = Scene::new();
    scene.repo.write_all((0..1200).map(|number| (format!("many/{number}"), "")));
    std::os::unix::fs::symlink("many", scene.repo.path.join("link")).unwrap();
    tenants::add_submodule(&scene, "../library");
    let tree = scene.head(json!({})).await.unwrap().tree;
    assert_eq!(tree.node("link").unwrap(), Some(Node::Link("many".into())));
    assert!(tree.list("many").is_ok() && tree.list("vendor").is_ok());
    let memory = || tree.in_memory().unwrap();
    assert_eq!(memory().node("many/7").unwrap(), Some(Node::File));
    assert!(memory().node("link").is_err() && memory().list("vendor").is_err() && memory().list("many").is_err());
}

#[tokio::test]
async fn a_renders_inputs_are_compared_in_memory_once_the_folders_are_read() {
    use crate::render::{self, Options};
    let scene = Scene::new();
    let object = |name: &str| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    scene.repo.write("shop/a.yaml", object("a")).commit();
    let options = Options { records_inputs: true, ..Options::default() };
    let tree = scene.head(json!({})).await.unwrap().tree;
    let inputs = render::render(&*tree, "shop", &options, &Default::default(), soon()).ok().unwrap().inputs.unwrap();
    for (file, is_same) in [("blog/a.yaml", true), ("shop/a.yaml", false)] {
        scene.repo.write(file, object("b")).commit();
        let tree = scene.head(json!({})).await.unwrap().tree;
        let in_memory = || render::has_inputs_in_memory(&*tree, "shop", &options, &inputs);
        assert_eq!(in_memory(), None);
        assert_eq!(render::has_inputs(&*tree, "shop", &options, &inputs, soon()), is_same);
        assert_eq!(in_memory(), Some(is_same));
    }
}
