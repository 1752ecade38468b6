//! A loopback HTTP or HTTPS proxy that injects the responses that a real upstream cannot be made to send.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use reqwest::blocking::Client;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::served::support::certificates;

/// A status code and a body. `None` closes the connection without a response.
pub type ProxyResponse = Option<(u16, String)>;

#[derive(Default)]
pub struct ProxyRequest {
    method: String,
    url: String,
    content_type: String,
    pub authorization: String,
    pub body: String,
    client: Option<Client>,
}

impl ProxyRequest {
    pub fn is_bulk(&self) -> bool {
        self.url.contains("/_bulk")
    }

    pub fn forward(self) -> ProxyResponse {
        let mut request = self.client?.request(self.method.parse().ok()?, self.url);
        if !self.body.is_empty() {
            request = request.header("content-type", self.content_type).body(self.body);
        }
        let response = request.send().ok()?;
        Some((response.status().as_u16(), response.text().ok()?))
    }
}

/// Starts a proxy that runs until the test process exits, and returns its URL.
pub fn start(
    upstream: &str,
    with_tls: bool,
    handler: impl Fn(ProxyRequest) -> ProxyResponse + Send + Sync + 'static,
) -> String {
    let client = super::build_http_client();
    let key_pair = certificates::issue_certificate("proxy");
    let certificate = CertificateDer::from_pem_slice(key_pair.certificate.as_bytes()).unwrap();
    let tls = ServerConfig::builder_with_provider(rustls::crypto::CryptoProvider::get_default().unwrap().clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = tls.with_single_cert(vec![certificate], PrivateKeyDer::from_pem_slice(key_pair.key.as_bytes()).unwrap());
    let (tls, handler, upstream) = (Arc::new(tls.unwrap()), Arc::new(handler), upstream.to_owned());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let request =
                ProxyRequest { url: upstream.clone(), client: Some(client.clone()), ..ProxyRequest::default() };
            let (tls, handler) = (tls.clone(), handler.clone());
            thread::spawn(move || match with_tls {
                true => {
                    serve_connection(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), request, &*handler)
                }
                false => serve_connection(stream, request, &*handler),
            });
        }
    });
    format!("{}://{address}", if with_tls { "https" } else { "http" })
}

fn serve_connection(
    stream: impl Read + Write,
    mut request: ProxyRequest,
    handler: &impl Fn(ProxyRequest) -> ProxyResponse,
) -> io::Result<()> {
    let (mut stream, mut content_length) = (BufReader::new(stream), 0);
    for line in stream.by_ref().lines() {
        let line = line?;
        match line.split_once(' ') {
            None => break,
            Some((method, rest)) if request.method.is_empty() => {
                request.method = method.into();
                request.url += rest.trim_end_matches(" HTTP/1.1");
            }
            Some(("content-length:", value)) => content_length = value.parse().unwrap(),
            Some(("content-type:", value)) => request.content_type = value.into(),
            Some(("authorization:", value)) => request.authorization = value.into(),
            Some(_) => {}
        }
    }
    stream.by_ref().take(content_length).read_to_string(&mut request.body)?;
    let Some((status, body)) = handler(request) else {
        return Ok(());
    };
    let response = format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.get_mut().write_all(response.as_bytes())?;
    stream.get_mut().flush()
}
