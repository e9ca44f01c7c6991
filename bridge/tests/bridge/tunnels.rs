use std::net::Ipv4Addr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{bridge, bulk};

/// Sends a large request and half-closes; the other end answers only after that.
async fn exchange(
    mut caller: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) {
    let (mut request, mut answer) = (Vec::new(), Vec::new());
    let call = async {
        caller.write_all(&bulk()).await?;
        caller.shutdown().await?;
        caller.read_to_end(&mut answer).await
    };
    let serve = async {
        server.read_to_end(&mut request).await?;
        server.write_all(b"thanks").await?;
        server.shutdown().await
    };
    tokio::try_join!(call, serve).unwrap();
    assert!(request == bulk() && answer == b"thanks");
}

#[tokio::test]
async fn a_port_in_the_sandbox_reaches_the_host() {
    let client = bridge().await;
    let mut listener = client.listen(0).await.unwrap();
    tokio::select! {
        biased;
        _ = listener.accept() => panic!("nobody has connected"),
        () = std::future::ready(()) => {}
    }
    let caller = TcpStream::connect((Ipv4Addr::LOCALHOST, listener.port())).await.unwrap();
    let tunnel = listener.accept().await.unwrap();
    let taken = client.listen(listener.port()).await.err().unwrap();
    assert!(taken.to_string().starts_with("cannot listen on port"), "{taken}");
    drop(listener);
    exchange(caller, tunnel).await;
}

#[tokio::test]
async fn the_host_reaches_a_server_in_the_sandbox() {
    let client = bridge().await;
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let tunnel = client.connect_port(server.local_addr().unwrap().port()).await.unwrap();
    exchange(tunnel, server.accept().await.unwrap().0).await;
}

#[tokio::test]
async fn an_abandoned_tunnel_is_a_reset_and_not_an_end() {
    let client = bridge().await;
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    drop(client.connect_port(server.local_addr().unwrap().port()).await.unwrap());
    let read = server.accept().await.unwrap().0.read_u8().await;
    assert_eq!(read.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}
