//! A TCP connection on which every wait is bounded.

use super::{Deadline, Reach};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// The connect timeout for each address of a host, so that one dead address does not use up the pass.
pub const CONNECTING: Duration = Duration::from_secs(10);
/// Git servers send keep-alives while they prepare a pack, so this much silence means a dead connection.
const SILENCE: Duration = Duration::from_mins(1);
const GLANCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct TcpConnection {
    pub socket: Arc<TcpStream>,
    deadline: Deadline,
}

impl TcpConnection {
    /// Resolves the name once, so that the addresses which were checked are the ones connected to.
    pub(super) fn connect(host: &str, port: u16, reach: &Reach, deadline: &Deadline) -> io::Result<Self> {
        reach.admit_name(host)?;
        let addresses = resolve(host, port, deadline)?;
        reach.admit_addresses(host, addresses.iter().map(SocketAddr::ip))?;
        let mut outcome = Err(io::Error::from(ErrorKind::NotFound));
        for address in addresses {
            let limit = deadline.remaining()?.min(CONNECTING);
            outcome = detached(deadline, move || TcpStream::connect_timeout(&address, limit))?;
            if outcome.is_ok() {
                break;
            }
        }
        let failed =
            |error: io::Error| io::Error::new(error.kind(), format!("cannot connect to {host}:{port}: {error}"));
        let socket = Arc::new(outcome.map_err(failed)?);
        socket.set_nodelay(true)?;
        deadline.watch(&socket)?;
        Ok(Self { socket, deadline: deadline.clone() })
    }
}

/// The timeout for the next read or write.
pub fn time_left(deadline: &Deadline) -> io::Result<Duration> {
    Ok(deadline.remaining()?.min(SILENCE))
}

pub fn resolve(host: &str, port: u16, deadline: &Deadline) -> io::Result<Vec<SocketAddr>> {
    if let Ok(address) = host.parse::<IpAddr>() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let name = (host.to_owned(), port);
    let found = detached(deadline, move || name.to_socket_addrs())?;
    found
        .map(Iterator::collect)
        .map_err(|error| io::Error::new(ErrorKind::NotFound, format!("cannot resolve {host}: {error}")))
}

/// Runs an uninterruptible call on its own thread, so that it delays neither the caller's deadline nor the exit.
fn detached<T: Send + 'static>(deadline: &Deadline, call: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(call())))?;
    loop {
        if let Ok(answer) = receiver.recv_timeout(deadline.remaining()?.min(GLANCE)) {
            return Ok(answer);
        }
    }
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            io::Error::new(ErrorKind::TimedOut, "timed out waiting for the server to answer")
        }
        _ => error,
    }
}

impl Read for TcpConnection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.socket.set_read_timeout(Some(time_left(&self.deadline)?))?;
            match self.socket.as_ref().read(buffer) {
                // A socket with a time limit is not restarted after a signal.
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result.map_err(explain),
            }
        }
    }
}

impl Write for TcpConnection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(Some(time_left(&self.deadline)?))?;
        self.socket.as_ref().write(bytes).map_err(explain)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
