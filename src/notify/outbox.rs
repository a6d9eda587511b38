//! Delivery: a short queue for each receiver of each Sync, drained in order by a task that lives while it has work.

use super::message::Message;
use super::news::{Alerts, Announcement, CommitState, Drifts};
use super::post::{Post, Undelivered};
use super::{alertmanager, chat, forge};
use crate::api::sync::{CommitStatus, KeysRef, Notify, Webhook, WebhookFormat};
use crate::cluster::{Target, locked};
use crate::model::{ApiErrorKind, ApiResource, Code, Digest, Owner, Partial, Placement};
use crate::resolve::{ScopedSync, SyncResolver};
use chrono::Utc;
use serde_json::Value;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Url;

const QUEUE_LENGTH: usize = 16;
const REQUESTS_PER_SITE: usize = 4;
/// Drift comes in bursts, which make one message.
const GATHER_DRIFT: Duration = Duration::from_millis(500);
const RETRY_SECONDS: [u64; 5] = [1, 4, 15, 60, 240];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Notification {
    Announcement(Announcement),
    Alerts(Alerts),
    Drift(Drifts),
    CommitState(CommitState),
}

/// A Sync, and a position in its `notify`.
type Lane = (Owner, usize);

struct Delivery {
    scoped: ScopedSync,
    receiver: Notify,
    notification: Notification,
}

#[derive(Clone)]
pub struct Outbox {
    resolver: SyncResolver,
    console: Option<Url>,
    /// For how long an alert fires unless it is sent again.
    alert_life: Duration,
    count: Arc<dyn Fn(bool) + Send + Sync>,
    /// A lane is here exactly while its task runs.
    lanes: watch::Sender<HashMap<Lane, VecDeque<Delivery>>>,
    sites: Arc<Mutex<HashMap<url::Origin, Arc<Semaphore>>>>,
    closing: CancellationToken,
}

impl Outbox {
    pub fn new(
        resolver: SyncResolver,
        console: Option<Url>,
        alert_life: Duration,
        count: Arc<dyn Fn(bool) + Send + Sync>,
    ) -> Self {
        Self {
            resolver,
            console,
            alert_life,
            count,
            lanes: Default::default(),
            sites: Arc::default(),
            closing: CancellationToken::new(),
        }
    }

    /// Queues the notification for each of the Sync's receivers that takes its kind.
    pub fn send(&self, scoped: &ScopedSync, notification: &Notification) {
        for (position, receiver) in scoped.sync.spec.notify.iter().enumerate() {
            let takes_alerts = receiver.webhook.as_ref().map(|hook| hook.format == WebhookFormat::Alertmanager);
            let takes_it = match notification {
                Notification::CommitState(_) => receiver.commit_status.is_some(),
                Notification::Announcement(_) => takes_alerts == Some(false),
                Notification::Alerts(_) => takes_alerts == Some(true),
                Notification::Drift(_) => receiver.webhook.is_some(),
            };
            if takes_it {
                let delivery =
                    Delivery { scoped: scoped.clone(), receiver: receiver.clone(), notification: notification.clone() };
                self.enqueue((scoped.sync.owner(), position), delivery);
            }
        }
    }

    pub async fn flush(&self) {
        self.closing.cancel();
        if timeout(FLUSH_TIMEOUT, self.lanes.subscribe().wait_for(HashMap::is_empty)).await.is_err() {
            for lane in self.lanes.borrow().keys() {
                self.give_up(lane, &format!("it did not answer in {} seconds", FLUSH_TIMEOUT.as_secs()));
            }
        }
    }

    fn enqueue(&self, lane: Lane, delivery: Delivery) {
        self.lanes.send_modify(|lanes| {
            let queue = lanes.entry(lane.clone()).or_insert_with(|| {
                let gather = matches!(delivery.notification, Notification::Drift(_)).then_some(GATHER_DRIFT);
                tokio::spawn(self.clone().drain(lane.clone(), gather));
                VecDeque::new()
            });
            match (queue.back_mut().map(|last| &mut last.notification), &delivery.notification) {
                (Some(Notification::Drift(earlier)), Notification::Drift(later)) => earlier.absorb(later),
                _ => queue.push_back(delivery),
            }
            if queue.len() > QUEUE_LENGTH {
                queue.pop_front();
                self.give_up(&lane, "too many messages wait for it, so the oldest was dropped");
            }
        });
    }

    async fn drain(self, lane: Lane, gather: Option<Duration>) {
        if let Some(pause) = gather {
            self.closing.run_until_cancelled(sleep(pause)).await;
        }
        while let Some(delivery) = self.next(&lane) {
            match self.deliver(&delivery).await {
                Ok(()) => (self.count)(true),
                Err(failure) => self.give_up(&lane, &failure.reason),
            }
        }
    }

    fn next(&self, lane: &Lane) -> Option<Delivery> {
        let mut next = None;
        self.lanes.send_modify(|lanes| {
            next = lanes.get_mut(lane).and_then(VecDeque::pop_front);
            if next.is_none() {
                lanes.remove(lane);
            }
        });
        next
    }

    fn give_up(&self, (owner, position): &Lane, reason: &str) {
        (self.count)(false);
        tracing::warn!(sync = %owner, "cannot notify the receiver in notify[{position}]: {reason}");
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<(), Undelivered> {
        for seconds in RETRY_SECONDS {
            let failure = match self.attempt(delivery).await {
                Err(failure) if failure.may_pass => failure,
                settled => return settled,
            };
            // A process that is ending has time for the first retry alone.
            let pause = failure.retry_after.unwrap_or_default().clamp(Duration::from_secs(seconds), MAX_RETRY_AFTER);
            if pause <= Duration::from_secs(1) {
                sleep(pause).await;
            } else if self.closing.run_until_cancelled(sleep(pause)).await.is_none() {
                return Err(failure);
            }
        }
        self.attempt(delivery).await
    }

    async fn attempt(&self, delivery: &Delivery) -> Result<(), Undelivered> {
        let Some(post) = self.address(delivery).await? else { return Ok(()) };
        let site = {
            let mut sites = locked(&self.sites);
            sites.retain(|_, site| Arc::strong_count(site) > 1);
            sites.entry(post.url.origin()).or_insert_with(|| Semaphore::new(REQUESTS_PER_SITE).into()).clone()
        };
        let _turn = site.acquire().await;
        post.send(delivery.scoped.reach()).await
    }

    /// URLs and tokens are read for each attempt, so a rotated one is used at once.
    async fn address(
        &self,
        Delivery { scoped, receiver, notification }: &Delivery,
    ) -> Result<Option<Post>, Undelivered> {
        let about = Message::about(scoped.sync.owner(), Placement::of(&scoped.sync), self.console.as_ref());
        let post = match (notification, &receiver.webhook, &receiver.commit_status) {
            (Notification::Announcement(change), Some(hook), _) => {
                self.to_webhook(scoped, hook, self.body(hook, &about.of_change(change))).await?
            }
            (Notification::Drift(drifts), Some(hook), _) => {
                self.to_webhook(scoped, hook, self.body(hook, &about.of_drifts(drifts))).await?
            }
            (Notification::Alerts(Alerts { firing, ended }), Some(hook), _) => {
                let alert = |change, life| alertmanager::alert(&about.clone().of_change(change), Utc::now(), life);
                let ended = ended.iter().map(|it| alert(it, Duration::ZERO));
                self.to_webhook(scoped, hook, ended.chain(firing.iter().map(|it| alert(it, self.alert_life))).collect())
                    .await?
            }
            (Notification::CommitState(mark), _, Some(settings)) => {
                let mut post = self.to_forge(scoped, settings, mark).await?;
                about.link.iter().for_each(|link| post.body["target_url"] = link.as_str().into());
                post
            }
            _ => return Ok(None),
        };
        Ok(Some(post))
    }

    fn body(&self, hook: &Webhook, message: &Message) -> Value {
        match hook.format {
            WebhookFormat::Slack => chat::slack(message),
            WebhookFormat::Teams => chat::teams(message),
            WebhookFormat::Discord => chat::discord(message),
            WebhookFormat::Alertmanager => vec![alertmanager::alert(message, Utc::now(), self.alert_life)].into(),
        }
    }

    async fn to_webhook(&self, scoped: &ScopedSync, hook: &Webhook, body: Value) -> Result<Post, Undelivered> {
        let url = self.secret(scoped, &hook.url_from, &["url", "address"]).await?.or(hook.url.clone());
        let mut url = Url::parse(&url.ok_or_else(|| missing("url"))?).map_err(|_| NOT_HTTP.to_owned())?;
        let path = url.path().trim_end_matches('/').to_owned();
        match hook.format {
            // Alertmanager redirects a path that ends in a slash.
            WebhookFormat::Alertmanager => url.set_path(&format!("{}{ALERTS}", path.trim_end_matches(ALERTS))),
            // With this ending, Discord expects Slack's format.
            WebhookFormat::Discord => url.set_path(path.trim_end_matches("/slack")),
            WebhookFormat::Slack | WebhookFormat::Teams => {}
        }
        Ok(Post { url, headers: Vec::new(), body })
    }

    async fn to_forge(
        &self,
        scoped: &ScopedSync,
        settings: &CommitStatus,
        mark: &CommitState,
    ) -> Result<Post, Undelivered> {
        let token = self.secret(scoped, &settings.token_from, &["token"]).await?.ok_or_else(|| missing("token"))?;
        let context = match &settings.context {
            Some(context) => context.clone(),
            None => format!("espalier/{}/{}", self.cluster_name(scoped).await?, scoped.sync.owner()),
        };
        Ok(forge::request(settings, scoped.sync.spec.source.repo.as_deref(), &token, &context, mark)?)
    }

    /// The value under the first of `names` that has one.
    async fn secret(&self, scoped: &ScopedSync, from: &KeysRef, names: &[&str]) -> Result<Option<String>, Undelivered> {
        let keys = self
            .resolver
            .keys(scoped, from)
            .await
            .map_err(|problem| Undelivered { may_pass: problem.code != Code::Config, ..problem.message.into() })?;
        let lines = names.iter().filter_map(|name| keys.line(name));
        Ok(lines.map(|line| line.trim_start_matches('\u{feff}').trim().to_owned()).find(|value| !value.is_empty()))
    }

    /// Keeps clusters that follow one repository from overwriting each other's status.
    async fn cluster_name(&self, scoped: &ScopedSync) -> Result<String, Undelivered> {
        let named = scoped.sync.spec.cluster.clone();
        if let Some(name) = named.and_then(|cluster| cluster.context.or(cluster.secret_ref.map(|secret| secret.name))) {
            return Ok(name);
        }
        let cluster =
            self.resolver.cluster(&Target::Own).await.map_err(|problem| Undelivered::for_now(problem.message))?;
        // In a Pod, every cluster has much the same address; this UID is the usual stand-in for a name.
        let identity = match cluster.get::<Partial>(&ApiResource::namespaces(), "", "kube-system").await {
            Ok(Some(namespace)) => namespace.metadata.uid,
            Err(refusal) if refusal.why != ApiErrorKind::Forbidden => {
                return Err(Undelivered::for_now(refusal.message));
            }
            Ok(None) | Err(_) => cluster.address(),
        };
        Ok(Digest::of([identity]).short(8))
    }
}

const ALERTS: &str = "/api/v2/alerts";
const NOT_HTTP: &str = "its address is not an http or https URL";

fn missing(key: &str) -> String {
    format!("its key `{key}` is missing or empty")
}
