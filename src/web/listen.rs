//! Accepts connections, with limits on their number and their time.

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tower::Layer as _;

pub const CONNECTIONS: usize = 128;
const HEADER_BYTES: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const LINGER: Duration = Duration::from_secs(2);

/// Serves until dropped. At the cap the oldest connection makes room, so that idle ones cannot lock anyone out.
pub async fn serve(listener: TcpListener, routes: Router) {
    let mut tasks = JoinSet::new();
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            // The process is most likely out of file descriptors, so wait before trying again.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() >= CONNECTIONS
            && let Some(oldest) = oldest_first.pop_front()
        {
            oldest.abort();
        }
        oldest_first.push_back(tasks.spawn(answer(stream, peer, routes.clone())));
    }
}

/// Serves one request per connection, so that one timeout covers both. Errors are the peer's, and are ignored.
async fn answer(mut stream: TcpStream, peer: SocketAddr, routes: Router) {
    let routes = Extension(peer).layer(routes);
    let _ = stream.set_nodelay(true);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(HEADER_BYTES).keep_alive(false);
    let exchange = http.serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(routes));
    let _ = timeout(REQUEST_TIMEOUT, exchange).await;
    // Closing on an unread body would reset the connection, and the sender would never see why it was refused.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}
