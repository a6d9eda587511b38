//! The webhook socket, as the forges and strangers use it.

use super::*;
use espalier_lab::http_send;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

struct Socket {
    address: SocketAddr,
    secret: tempfile::NamedTempFile,
    pushes: Arc<Mutex<Vec<Vec<String>>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Socket {
    fn open(secret_text: &str) -> Result<Self, SyncError> {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let secret = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&secret, secret_text).unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let pushes = Arc::<Mutex<Vec<_>>>::default();
        let heard = pushes.clone();
        runtime.spawn(serve_hooks(listener, secret.path().into(), move |keys| locked(&heard).push(keys))?);
        Ok(Self { address, secret, pushes, _runtime: runtime })
    }

    fn post(&self, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> u16 {
        http_send("POST", &format!("http://{}/hooks/git", self.address), headers, body.as_ref()).unwrap().status
    }

    fn push(&self, secret: &str, body: &str) -> u16 {
        self.post(
            &[("x-github-event", "push"), ("x-hub-signature-256", &format!("sha256={}", sign(secret, body)))],
            body,
        )
    }

    fn heard(&self) -> Vec<Vec<String>> {
        std::mem::take(&mut locked(&self.pushes))
    }
}

fn sign(secret: &str, body: impl AsRef<[u8]>) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap();
    hex::encode(mac.chain_update(body).finalize().into_bytes())
}

const KEY: &str = "git.example/acme/shop";
const HTTPS: &str = "https://git.example/acme/shop.git";
const SSH: &str = "git@git.example:acme/shop.git";

/// The event header, the header with the proof (`{}` is the signature), and the body.
fn forges() -> [([&'static str; 2], [&'static str; 2], Value); 6] {
    let github = json!({"ref": "refs/heads/main", "repository": {"clone_url": HTTPS, "ssh_url": SSH}});
    let gitlab = json!({"project": {"git_http_url": HTTPS, "git_ssh_url": SSH}});
    let cloud = json!({"repository": {"links": {"html": {"href": "https://git.example/acme/shop"}}}});
    let links = json!([{"href": "https://git.example/scm/acme/shop.git"}, {"href": "ssh://git@git.example:7999/acme/shop.git"}]);
    let data_center = json!({"repository": {"links": {"clone": links}}});
    [
        (["x-github-event", "push"], ["x-hub-signature-256", "sha256={}"], github.clone()),
        (["x-gitea-event", "push"], ["x-gitea-signature", "{}"], github.clone()),
        (["x-forgejo-event", "push"], ["x-forgejo-signature", "{}"], github),
        (["x-gitlab-event", "Tag Push Hook"], ["x-gitlab-token", "SECRET"], gitlab),
        (["x-event-key", "repo:push"], ["x-hub-signature", "sha256={}"], cloud),
        (["x-event-key", "repo:refs_changed"], ["x-hub-signature", "sha256={}"], data_center),
    ]
}

#[test]
fn each_forges_push_names_its_repository_and_needs_the_secret() {
    let socket = Socket::open("\u{feff}sesame\r\n").unwrap();
    for ([event_header, event], [proof_header, proof], body) in forges() {
        let body = body.to_string();
        let post = |secret| {
            let proof = proof.replace("{}", &sign(secret, &body)).replace("SECRET", secret);
            socket.post(&[(event_header, event), (proof_header, &proof)], &body)
        };
        assert_eq!([post("sesam"), post(""), socket.post(&[(event_header, event)], &body)], [401; 3], "{event}");
        assert_eq!(post("sesame"), 202, "{event}");
        assert_eq!(socket.heard(), [[KEY]], "{event}");
    }
}

#[test]
fn the_published_test_vectors_are_accepted() {
    // From GitHub's "Validating webhook deliveries".
    let signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    let socket = Socket::open("It's a Secret to Everybody").unwrap();
    assert_eq!(socket.post(&[("x-hub-signature-256", signature)], "Hello, World!"), 202);
    assert_eq!(socket.post(&[("x-hub-signature-256", &signature[..signature.len() - 2])], "Hello, World!"), 401);

    // From the Standard Webhooks libraries, whose scheme GitLab's signing tokens follow.
    let socket = Socket::open("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
    let signature = ("webhook-signature", "v1,c3RhbGU= v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    let post = |time| {
        let headers = [("webhook-id", "msg_p5jXN8AQM9LWM0D4loKWxJek"), ("webhook-timestamp", time), signature];
        socket.post(&headers, r#"{"test": 2432232314}"#)
    };
    assert_eq!([post("1614265330"), post("1614265331")], [202, 401]);
}

#[test]
fn pings_and_other_events_are_answered_and_start_nothing() {
    let socket = Socket::open("sesame").unwrap();
    for event in [("x-github-event", "ping"), ("x-event-key", "diagnostics:ping"), ("x-gitlab-event", "Issue Hook")] {
        assert_eq!(socket.post(&[event, ("x-hub-signature", &format!("sha256={}", sign("sesame", "{}")))], "{}"), 200);
        assert_eq!(socket.post(&[event], "{}"), 401);
    }
    assert!(socket.heard().is_empty());
}

#[test]
fn a_form_encoded_push_is_read() {
    let socket = Socket::open("sesame").unwrap();
    let form = url::form_urlencoded::Serializer::new(String::new())
        .append_pair("payload", &forges()[0].2.to_string())
        .finish();
    assert_eq!(socket.push("sesame", &form), 202);
    assert_eq!(socket.heard(), [[KEY]]);
}

#[test]
fn gitea_and_forgejo_sign_the_json_inside_a_form() {
    let socket = Socket::open("sesame").unwrap();
    for (message, heard) in [("é + 100% & more".to_owned(), vec![KEY]), ("é ".repeat(KEPT_BYTES), vec![])] {
        let json = json!({"repository": {"clone_url": HTTPS}, "message": message}).to_string();
        let form = url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &json).finish();
        for header in ["x-gitea-signature", "x-forgejo-signature"] {
            let post = |secret, form: &str| socket.post(&[(header, &sign(secret, &json))], form);
            let forged = [format!("{form}&payload=%7B%7D"), format!("{form}%"), form.replacen("payload", "payloat", 1)];
            assert_eq!((forged.map(|form| post("sesame", &form)), post("wrong", &form)), ([401; 3], 401));
            assert_eq!(post("sesame", &form), 202);
            assert_eq!(socket.heard(), std::slice::from_ref(&heard));
        }
    }
}

#[test]
fn the_secret_is_read_again_and_an_empty_one_opens_nothing() {
    assert!(Socket::open(" \n").err().unwrap().message.contains("is empty"));
    let socket = Socket::open("old").unwrap();
    std::fs::write(&socket.secret, "new").unwrap();
    assert_eq!([socket.push("old", "{}"), socket.push("new", "{}")], [401, 202]);
    std::fs::write(&socket.secret, "\n").unwrap();
    assert_eq!(
        [socket.push("", "{}"), socket.push("new", "{}"), socket.post(&[("x-gitlab-token", "")], "{}")],
        [401; 3]
    );
}

#[test]
fn a_long_push_cues_every_repository_and_one_past_the_limit_is_refused() {
    let socket = Socket::open("sesame").unwrap();
    let long = json!({"repository": {"clone_url": HTTPS}, "commits": "x".repeat(3 << 20)}).to_string();
    assert_eq!([socket.push("wrong", &long), socket.push("sesame", &long)], [401, 202]);
    assert_eq!(socket.heard(), [Vec::<String>::new()]);

    let answer_to = |framing: String, body: &[u8]| {
        let mut stream = TcpStream::connect(socket.address).unwrap();
        write!(stream, "POST /hooks/git HTTP/1.1\r\nhost: a\r\nx-gitlab-token: sesame\r\n{framing}").unwrap();
        stream.write_all(body).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let too_long = WEBHOOK_BODY_BYTES + 1;
    for answer in [
        answer_to(format!("content-length: {too_long}\r\n\r\n"), b""),
        answer_to(format!("transfer-encoding: chunked\r\n\r\n{too_long:x}\r\n"), &vec![b' '; too_long]),
    ] {
        assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("limit of 25 MiB"), "{answer}");
    }
    assert!(socket.heard().is_empty());
}

#[test]
fn neither_bad_signatures_nor_idle_connections_keep_a_push_out() {
    let socket = Socket::open("sesame").unwrap();
    assert!((0..3 * WEBHOOK_RATE).all(|_| socket.push("wrong", "{}") == 401));
    let mut idle: Vec<_> = (0..listen::CONNECTIONS + 10).map(|_| TcpStream::connect(socket.address).unwrap()).collect();
    assert_eq!(socket.push("sesame", "{}"), 202);
    idle[0].set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0, "the oldest made room");
}

#[test]
fn the_allowance_refills_at_the_rate_and_no_further() {
    let start = Instant::now();
    let mut allowance = Allowance::full(start);
    let mut passing = |millis| (0..1000).filter(|_| allowance.spend(start + Duration::from_millis(millis))).count();
    let rate = WEBHOOK_RATE as usize;
    assert_eq!([passing(0), passing(500), passing(60_000)], [rate, rate / 2, rate]);
}

#[test]
fn a_damaged_body_fails_its_signature_and_never_trips_the_reader() {
    let rounds = 2000 * std::env::var("ESPALIER_TEST_ROUNDS").map_or(1, |times| times.parse().unwrap());
    let mut samples = forges().map(|(_, _, body)| body.to_string()).to_vec();
    samples
        .push(format!("payload={}", url::form_urlencoded::byte_serialize(samples[0].as_bytes()).collect::<String>()));
    let odd =
        ["[", "]", "{", "\"", "\\u0000", "é", "%", "%ff", "@", ":", "/", "&", "://", "null", "[::1]", "?", "\\ud800"];
    for seed in 0..rounds {
        let mut random = fastrand::Rng::with_seed(seed);
        let sample = random.choice(&samples).unwrap().as_bytes();
        let mut body = sample.to_vec();
        for _ in 0..random.usize(..4) {
            let start = random.usize(..=body.len());
            let end = random.usize(start..=body.len().min(start + 12));
            let added = match random.u8(..4) {
                0 => Vec::new(),
                1 => vec![random.u8(..)],
                2 => body[start..end].repeat(random.usize(2..200)),
                _ => random.choice(odd).unwrap().into(),
            };
            body.splice(start..end, added);
        }
        let headers =
            HeaderMap::from_iter([("x-gitea-signature".parse().unwrap(), sign("s", sample).parse().unwrap())]);
        let mut claims = Claims::of(&headers, b"s").unwrap();
        body.chunks(random.usize(1..100)).for_each(|piece| claims.take_in(piece));
        assert_eq!(claims.hold(), body == sample, "seed {seed}");
        let keys = event::repositories(&body);
        assert!(body != sample || keys == [KEY], "seed {seed}: {keys:?}");
    }
}
