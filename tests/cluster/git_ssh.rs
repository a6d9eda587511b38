//! OpenSSH's server on loopback.

use crate::git::{SshKey, render, render_with, ssh_key, world_with_a_commit};
use espalier_lab::{Process, World, config_map, free_port, json, output_of, until};
use std::fs;

const RSA: &[&str] = &["-t", "rsa", "-b", "2048"];

pub struct Host {
    pub url: String,
    /// As `known_hosts` spells it.
    name: String,
    /// Ed25519, ECDSA and RSA.
    keys: [SshKey; 3],
    process: Process,
}

impl Host {
    /// Like the large forges, it takes RSA only with SHA-2.
    pub fn start(w: &World, authorized: &[&SshKey]) -> Self {
        let kinds = [("host-a", [].as_slice()), ("host-b", &["-t", "ecdsa"]), ("host-c", RSA)];
        let (keys, port) = (kinds.map(|(name, options)| ssh_key(w, name, options)), free_port());
        let authorized =
            w.write("authorized_keys", authorized.iter().map(|key| key.public.clone()).collect::<String>());
        let host_keys: String = keys.iter().map(|key| format!("HostKey {}\n", key.file)).collect();
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\n{host_keys}AuthorizedKeysFile {authorized}\nPidFile none\nStrictModes no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nPermitUserRC no\nLogLevel VERBOSE\n\
             HostKeyAlgorithms -ssh-rsa\nPubkeyAcceptedAlgorithms -ssh-rsa\n"
        );
        // Only a server run by root needs this, and only root can make it.
        let _ = fs::create_dir_all("/run/sshd");
        let mut sshd = w.command("/usr/sbin/sshd");
        let mut process =
            Process::start(sshd.args(["-D", "-e", "-f", &w.write("sshd.conf", config)]), &w.home.join("sshd.log"));
        until("sshd", || {
            assert!(process.is_running(), "{}", process.log());
            process.log().contains("listening")
        });
        let user = output_of(w.command("id").arg("-un"));
        let url = format!("ssh://{}@127.0.0.1:{port}{}", user.trim(), w.repo.path.display());
        Self { url, name: format!("[127.0.0.1]:{port}"), keys, process }
    }

    pub fn known(&self, key: usize) -> String {
        format!("{} {}", self.name, self.keys[key].public)
    }
}

#[test]
fn known_hosts_may_be_hashed_and_hold_any_one_of_the_hosts_keys() {
    let w = world_with_a_commit();
    let key = ssh_key(&w, "key", &[]);
    let host = Host::start(&w, &[&key]);
    let with = |known: &str| render_with(&w, &host.url, &[("identity", &key.private), ("known_hosts", known)]);
    for kind in 0..3 {
        w.commit("a.yaml", config_map("a", &format!("fetch-{kind}")));
        with(&host.known(kind)).ok().says(&format!("fetch-{kind}"));
    }
    let file = w.write("hashed", host.known(2));
    output_of(w.command("ssh-keygen").args(["-H", "-f", &file]));
    let hashed = fs::read_to_string(file).unwrap();
    assert!(hashed.starts_with("|1|"));
    with(&hashed).ok();
}

#[test]
fn an_unknown_host_and_a_changed_key_are_told_apart_before_any_login() {
    let w = world_with_a_commit();
    let key = ssh_key(&w, "key", &[]);
    let host = Host::start(&w, &[&key]);
    let with = |known: &str| render_with(&w, &host.url, &[("identity", &key.private), ("known_hosts", known)]).failed();
    with(&format!("{} {}", host.name, key.public)).says("has changed");
    with(&format!("[127.0.0.1]:1 {}", host.keys[0].public)).says("unknown host");
    render_with(&w, &host.url, &[("identity", &key.private)]).failed().says("unknown host");
    assert!(!host.process.log().contains("Accepted"));
}

#[test]
fn keys_of_every_common_kind_log_in_and_a_wrong_one_is_offered_once() {
    let w = world_with_a_commit();
    let keys = [
        ssh_key(&w, "rsa", RSA),
        ssh_key(&w, "ecdsa", &["-t", "ecdsa"]),
        ssh_key(&w, "locked", &["-N", "marker", "-a", "1"]),
        ssh_key(&w, "locked-pem", &[RSA, &["-N", "marker", "-m", "PEM"]].concat()),
    ];
    let host = Host::start(&w, &keys.each_ref());
    let with = |identity: &str, password: &str| {
        render_with(&w, &host.url, &[("identity", identity), ("password", password), ("known_hosts", &host.known(0))])
    };
    with(&keys[0].private.replace('\n', "\r\n"), "").ok().says("from-git");
    with(keys[1].private.trim(), "").ok();
    for locked in &keys[2..] {
        with(&locked.private, "marker\n").ok();
        with(&locked.private, "").failed().says("does not unlock");
        with(&locked.private, "wrong-marker").failed().says("does not unlock").never_says("marker");
    }
    with(&keys[0].public, "").failed().says("not a private key");
    with(&ssh_key(&w, "stranger", &[]).private, "").failed().says("authentication failed");
    assert_eq!(host.process.log().matches("Failed publickey").count(), 1);
}

#[test]
fn the_users_agent_keys_and_known_hosts_just_work() {
    let w = world_with_a_commit();
    let (stranger, key) = (ssh_key(&w, "stranger", &[]), ssh_key(&w, "key", &[]));
    let host = Host::start(&w, &[&key]);
    w.repo.set_url(&host.url);
    w.write(".ssh/known_hosts", host.known(1));
    render(&w, json!({})).failed().says("authentication failed");

    let socket = w.home.join("agent");
    let agent = Process::start(w.command("ssh-agent").args(["-D", "-a"]).arg(&socket), &w.home.join("agent.log"));
    w.set_env("SSH_AUTH_SOCK", &socket);
    until("the agent", || w.tool("ssh-add", &[&stranger.file, &key.file]).run().code == 0);
    render(&w, json!({})).ok().says("from-git");
    render_with(&w, &host.url, &[("identity", &stranger.private)]).failed().says("authentication failed");

    drop(agent);
    w.write(".ssh/id_ed25519", &key.private);
    render(&w, json!({})).ok().says("from-git");
    render(&w, json!({"repo": format!("{}-it's; absent", host.url)})).failed().says("it's; absent' does not appear");
}
