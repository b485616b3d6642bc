#![cfg(test)]

mod contract;
mod good_copies;
mod recorded_replies;
mod transport;

use nodeyard_linstor::{Client, Config};

fn client_of(urls: &str) -> Client {
    Client::new(config_of(urls)).expect("a client")
}

fn config_of(urls: &str) -> Config {
    Config::new(urls.parse().expect("valid addresses"))
}

/// Serves `router` on loopback for the rest of the test.
async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a free port");
    let url = format!("http://{}", listener.local_addr().expect("an address"));
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}
