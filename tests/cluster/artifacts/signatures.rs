//! cosign's signatures.

use super::*;

/// Makes the keys `trusted` and `stranger`, and returns a `verify` that allows the first.
fn signers(w: &World) -> Value {
    for key in ["trusted", "stranger", "spare"] {
        tool(w, "cosign", &["generate-key-pair", "--output-key-prefix", key]).run().ok();
    }
    let keys = ["spare.pub", "trusted.pub"].map(|name| std::fs::read_to_string(w.home.join(name)).unwrap());
    w.write("signers/team.pub", format!("\u{feff}{}", keys.concat().replace('\n', "\r\n")));
    json!({"allowedSigners": {"dir": w.home.join("signers")}})
}

fn sign(w: &World, key: &str, as_bundle: bool, artifact: &str) {
    let flags = [format!("--key={key}.key"), format!("--new-bundle-format={as_bundle}"), artifact.into()];
    tool(w, "cosign", &["sign", "--yes", "--use-signing-config=false", "--tlog-upload=false"]).args(flags).run().ok();
}

#[test]
fn only_an_artifact_that_a_trusted_key_has_signed_is_applied() {
    let w = world();
    let (registry, verify) = (Registry::start(&w), signers(&w));
    let sync = |tag: &str| w.sync_with(of_artifact(&registry.host, json!({"ref": tag, "verify": verify})));
    let refused = |tag: &str| assert_eq!(sync(tag).failed().report()["errors"][0]["code"], "untrusted");
    for (tag, as_bundle) in [("sig", false), ("bundle", true)] {
        let digest = registry.push(&w, tag, None);
        let artifact = format!("{}/shop@{digest}", registry.host);
        refused(tag);
        sign(&w, "stranger", as_bundle, &artifact);
        refused(tag);
        sign(&w, "trusted", as_bundle, &artifact);
        sync(tag).ok();

        let other = registry.push(&w, "borrowed", None);
        let stored = |digest: &str| digest.replace(':', "-") + if as_bundle { "" } else { ".sig" };
        tool(
            &w,
            "oras",
            &["tag", "--plain-http", &format!("{}/shop:{}", registry.host, stored(&digest)), &stored(&other)],
        )
        .run()
        .ok();
        refused("borrowed");
        assert_eq!(w.value("a"), tag);
    }
    std::fs::copy(w.home.join("trusted.key"), w.home.join("signers/team.pub")).unwrap();
    sync("sig").failed().says("team.pub").says("not a PEM public key");
}

#[test]
fn a_bundle_is_found_by_the_referrers_api() {
    let w = world();
    let (registry, verify) = (Registry::start(&w), signers(&w));
    let digest = registry.push(&w, "latest", None);
    sign(&w, "trusted", true, &format!("{}/shop@{digest}", registry.host));
    let fallback = format!("http://{}/v2/shop/manifests/{}", registry.host, digest.replace(':', "-"));
    let index =
        http_send("GET", &fallback, &[("accept", "application/vnd.oci.image.index.v1+json")], b"").unwrap().body;
    let front = registry.front();
    front.meddle(move |request, reply| match &request.path {
        path if path.contains("/referrers/") => Reply::new(200, index.clone()),
        path if path.contains("/sha256-") => Reply::new(404, ""),
        _ => reply,
    });
    w.sync_with(of_artifact(&front.host, json!({"verify": verify}))).ok();
}

#[test]
fn a_chart_is_verified_too() {
    let w = world();
    let (registry, verify) = (Registry::start(&w), signers(&w));
    let digest = registry.push_chart(&w, "1.0.0", "signed");
    let spec = of_chart(&format!("oci://{}/charts", registry.host), json!({"version": "1.0.0", "verify": verify}));
    assert_eq!(w.sync_with(spec.clone()).failed().report()["errors"][0]["code"], "untrusted");
    sign(&w, "trusted", true, &format!("{}/charts/db@{digest}", registry.host));
    w.sync_with(spec.clone()).ok();
    registry.push_chart(&w, "1.0.0", "replaced");
    w.sync_with(spec).failed().says("no cosign signature");
    assert_eq!(w.value("db"), "signed");
}
