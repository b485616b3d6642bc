//! Addresses to serve on, written as for controller-runtime.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::Context;
use axum::Router;
use tokio::net::TcpListener;

/// The addresses to try, in order; none for `0`.
#[derive(Clone)]
pub struct BindAddress(Vec<SocketAddr>);

impl FromStr for BindAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(Self(match text.strip_prefix(':') {
            _ if text == "0" => Vec::new(),
            // The IPv6 wildcard takes both families, but not every host has IPv6.
            Some(port) => {
                vec![(Ipv6Addr::UNSPECIFIED, port.parse()?).into(), (Ipv4Addr::UNSPECIFIED, port.parse()?).into()]
            }
            None => text.to_socket_addrs().context("write HOST:PORT, :PORT or 0")?.collect(),
        }))
    }
}

impl BindAddress {
    /// Binds now, and serves in the background.
    pub async fn serve(&self, routes: Router) -> anyhow::Result<()> {
        if let Some(address) = self.0.last() {
            let listener =
                TcpListener::bind(&self.0[..]).await.with_context(|| format!("cannot listen on {address}"))?;
            tokio::spawn(axum::serve(listener, routes).into_future());
        }
        Ok(())
    }
}
