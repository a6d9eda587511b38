//! Applies `install.yaml`, and starts the image as a kubelet would for the Deployment that the cluster then holds.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::sandbox::{self, Sandbox};
use super::unpack::Image;
use super::{passed, workloads};
use crate::process::read_text;
use crate::release::{items, text};
use crate::{Running, World, free_port, http_get, until};

const NAMESPACE: &str = "espalier";

pub fn try_out(w: &World, image: &Image, install: &Path, authority: &str) {
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], read_text(install));
    w.kubectl(&["wait", "--for=condition=Established", "customresourcedefinitions", "--all"]);
    let pod = &w.get_in(NAMESPACE, "deployments", "espalier")["spec"]["template"]["spec"];
    let [container] = items(&pod["containers"]) else { panic!("the Pod should have one container: {pod}") };
    assert_eq!(container["image"], image.name, "install.yaml names another image");

    let address = format!("127.0.0.1:{}", free_port());
    let grace = Duration::from_secs(pod["terminationGracePeriodSeconds"].as_u64().expect("a grace period"));
    let mut agent = sandbox_for(w, image, pod).command(&command(image, container, &address)).timeout(grace).spawn();
    for probe in ["readinessProbe", "livenessProbe"] {
        let url = format!("http://{address}{}", text(&container[probe]["httpGet"]["path"]));
        until(probe, || {
            assert!(agent.is_running(), "the agent has ended");
            http_get(&url).0 == 200
        });
    }
    assert_confined(&agent);
    passed(&format!("{} starts as process 1 in a read-only root, and answers its probes", image.name));

    workloads::sync(w, NAMESPACE, authority);
    sandbox::stop(&mut agent);
    passed("it stops on SIGTERM");
}

fn sandbox_for(w: &World, image: &Image, pod: &Value) -> Sandbox {
    let container = &pod["containers"][0];
    let [user, group] = ["runAsUser", "runAsGroup"].map(|field| pod["securityContext"][field].to_string());
    assert_eq!(image.config["User"], format!("{user}:{group}"), "the image has another user than the Pod");
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    let mut sandbox = Sandbox::new(w, &image.root, &user, &group);

    for mount in items(&container["volumeMounts"]) {
        let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        assert!(volume.is_some_and(|it| it["emptyDir"].is_object()), "only an emptyDir can be mounted here: {mount}");
        sandbox = sandbox.empty(text(&mount["mountPath"]));
    }
    // What every Pod is given.
    w.write("account/token", w.kubectl(&["create", "token", text(&pod["serviceAccountName"]), "-n", NAMESPACE]));
    w.write("account/ca.crt", &w.plane.certificates.authority);
    w.write("account/namespace", NAMESPACE);
    let passwd = read_text(&image.root.join("etc/passwd"));
    let account = passwd.lines().map(|line| line.split(':').collect::<Vec<_>>()).find(|fields| fields[2] == user);
    sandbox = sandbox
        .read_only(w.home.join("account"), "/var/run/secrets/kubernetes.io/serviceaccount")
        .read_only(w.write("hosts", "127.0.0.1 localhost\n"), "/etc/hosts")
        .env("HOME", account.expect("the Pod's user in the image's /etc/passwd")[5])
        .env("HOSTNAME", "espalier-0")
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", &w.plane.port.to_string());

    let of_image = items(&image.config["Env"]).iter().map(|it| text(it).split_once('=').expect("NAME=value"));
    let of_pod = items(&container["env"]).iter().map(|it| (text(&it["name"]), text(&it["value"])));
    of_image.chain(of_pod).fold(sandbox, |sandbox, (name, value)| sandbox.env(name, value))
}

/// The container's command, except that it listens on `address`: the sandbox has no network of its own.
fn command(image: &Image, container: &Value, address: &str) -> Vec<String> {
    let listen = format!("--listen=0.0.0.0:{}", container["ports"][0]["containerPort"]);
    let program = container.get("command").unwrap_or(&image.config["Entrypoint"]);
    let words: Vec<_> = items(program).iter().chain(items(&container["args"])).map(text).collect();
    let listeners: Vec<_> = words.iter().filter(|word| word.contains("listen")).collect();
    assert_eq!(listeners, [&listen], "the agent should listen on the container's port alone");
    words.into_iter().map(|word| if word == listen { format!("--listen={address}") } else { word.into() }).collect()
}

/// Asks the kernel, so that the trial cannot pass in a sandbox that is looser than a Pod.
fn assert_confined(agent: &Running) {
    let about = |file: &str| read_text(format!("/proc/{}/{file}", sandbox::inner_pid(agent)).as_ref());
    let status = about("status");
    assert!(status.lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1")), "{status}");
    assert!(status.contains("CapEff:\t0000000000000000") && status.contains("NoNewPrivs:\t1"), "{status}");
    let mounts = about("mountinfo");
    assert!(mounts.lines().any(|line| line.contains(" / ro,")), "{mounts}");
}
