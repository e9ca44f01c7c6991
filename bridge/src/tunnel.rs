//! TCP connections on the sandbox's loopback, carried as channels.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::rc::Rc;

use cofferdam_protocol::link::Link;
use cofferdam_protocol::{Channel, ErrorCode, Event, Id};
use nix::sys::socket::{Shutdown, shutdown};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::spawn_local;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::failure::{Failure, reply};

const BUFFER_BYTES: usize = 64 << 10;
const BACKLOG: u32 = 1024;

struct Listener {
    socket: Rc<TcpListener>,
    /// Fails the waiting accepts when the listener is dropped.
    closed: DropGuard,
}

#[derive(Default)]
pub(crate) struct Listeners(HashMap<Id, Listener>);

impl Listeners {
    pub(crate) fn open(&mut self, id: Id, port: u16) -> Result<Event, Failure> {
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
            Ok((socket.local_addr()?.port(), socket.listen(BACKLOG)?))
        };
        let (port, socket) =
            listen().map_err(Failure::during(format_args!("listen on port {port}")))?;
        self.0.insert(
            id,
            Listener { socket: Rc::new(socket), closed: CancellationToken::new().drop_guard() },
        );
        Ok(Event::Listening { id, port })
    }

    pub(crate) fn accept(&self, link: &Link, id: Id, listener: Id) {
        let gone = move || {
            Failure::new(ErrorCode::NotFound, format_args!("listener {listener} is not open"))
        };
        let found =
            self.0.get(&listener).map(|open| (open.socket.clone(), open.closed.token().clone()));
        carry(link, id, async move {
            let (socket, closed) = found.ok_or_else(gone)?;
            let accepted = closed.run_until_cancelled(socket.accept()).await.ok_or_else(gone)?;
            Ok(accepted.map_err(Failure::during("accept"))?.0)
        });
    }

    pub(crate) fn close(&mut self, listener: Id) {
        // A waiting accept holds the socket a moment longer, and the next frame may want the port.
        if let Some(listener) = self.0.remove(&listener) {
            let _ = shutdown(listener.socket.as_raw_fd(), Shutdown::Both);
        }
    }
}

pub(crate) fn connect(link: &Link, id: Id, port: u16) {
    carry(link, id, async move {
        let connected = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
        connected.map_err(Failure::during(format!("connect to port {port}")))
    });
}

fn carry(link: &Link, id: Id, opening: impl Future<Output = Result<TcpStream, Failure>> + 'static) {
    let mut host = tokio::io::join(link.reader(id, Channel::In), link.writer(id, Channel::Out));
    let link = link.clone();
    spawn_local(async move {
        let mut socket = match opening.await {
            Ok(socket) => socket,
            Err(failure) => {
                reply(&link, id, Err(failure));
                return Ok(());
            }
        };
        reply(&link, id, Ok(Event::Connected { id }));
        // A streamed model reply is many small writes, and none should wait for the next.
        socket.set_nodelay(true)?;
        match tokio::io::copy_bidirectional_with_sizes(
            &mut host,
            &mut socket,
            BUFFER_BYTES,
            BUFFER_BYTES,
        )
        .await
        {
            Ok(_) => Ok(()),
            // A reset, so that the peer cannot take a cut stream for a whole one.
            Err(_) => socket.set_zero_linger(),
        }
    });
}
