//! A throwaway Kubernetes control plane on loopback, and what tests, the demo and benchmarks need around it.
//!
//! Everything is synchronous, and panics with a message when it cannot do its job. A test takes a [`World`]:
//!
//! ```text
//! let w = world();
//! w.repo.write("a.yaml", config_map("a", "1")).write("web.yaml", deployment("web", 2, "app:1")).commit();
//! assert_eq!(w.sync(&[]).ok().action("a"), "create");
//! assert_eq!(w.get("deployments", "web")["spec"]["replicas"], 2);
//!
//! w.repo.remove("a.yaml").commit();
//! let mark = w.mark();
//! w.sync_with(json!({"prune": false})).ok();
//! assert!(w.object_writes(mark).is_empty() && w.exists("configmaps", "a"));
//!
//! let proxy = w.proxy(|call| if call.method == "DELETE" { Answer::Status(403) } else { Answer::Forward });
//! w.sync(&["--prune", "--kubeconfig", &proxy.kubeconfig]).failed().says("ConfigMap");
//!
//! let agent = w.daemon(&["--config", &w.config([w.document("app", json!({}))])]);
//! agent.settle("app", "succeeded");
//! until("the prune", || !w.exists("configmaps", "a"));
//! ```
//!
//! Tests run in parallel on one plane. Put `w.ns` into the name of anything cluster-scoped, and limit a webhook or
//! policy to your namespace. What disturbs everyone (a dead APIService, a stopped server) needs its own [`Plane`].

mod activity;
mod api;
mod audit;
pub mod bench;
mod binary;
mod browser;
mod daemon;
pub mod demo;
pub mod fleet;
mod git_http;
mod manifests;
pub mod oracles;
mod plane;
mod pods;
mod process;
mod proxy;
mod relay;
pub mod release;
mod repo;
mod run;
mod server;
pub mod showcase;
pub mod soak;
mod tls;
pub mod tools;
pub mod tutorial;
mod wait;
mod world;

pub use api::{Api, resource_path};
pub use audit::{Audited, Mark};
pub use binary::{PROJECT, build_espalier};
pub use browser::Browser;
pub use daemon::Daemon;
pub use git_http::git_backend;
pub use manifests::*;
pub use plane::{Plane, PlaneOptions};
pub use process::{Process, Signal, output_of, scratch, send_signal};
pub use proxy::{Answer, Call, Proxy};
pub use relay::Relay;
pub use repo::{Content, GitServer, Repo};
pub use run::{Invocation, Run, Running};
pub use serde_json::{Value, json};
pub use server::{Reply, Request, Server, free_port, http_get, http_send, is_listening};
pub use tls::Certificates;
pub use wait::{holds_for, stays_true, until, until_within};
pub use world::World;
