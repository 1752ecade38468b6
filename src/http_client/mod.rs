//! Shared by all outgoing HTTP clients: the async runtime, TLS configuration and error formatting.

pub mod rest;
pub mod schema_registry;

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Url};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::runtime::{Builder, Runtime};

/// Runs the HTTP requests of all jobs. Started on first use.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let core_count = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread()
        .worker_threads(core_count.div_ceil(4))
        .thread_name("requests")
        .enable_all()
        .build()
        .expect("cannot start a thread")
});

pub fn create_crypto_provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    Arc::new(rustls::crypto::ring::default_provider())
}

pub const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);
const SELF_SIGNED_MESSAGE: &str = "it is self-signed";

/// Formats the root cause of `error`. Omits the URL, which may contain a secret or event data.
pub fn format_request_error(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let cause = format_tls_error(chain.last().unwrap_or(error));
    match cause.contains("UnknownIssuer") || cause.contains(SELF_SIGNED_MESSAGE) {
        true => cause + "; give the connection the `ca` that signed the server's certificate",
        false => cause,
    }
}

/// Formats `cause`, replacing rustls's debug output for a self-signed certificate with a readable message.
pub fn format_tls_error(cause: &dyn std::error::Error) -> String {
    (cause.to_string()).replace("Other(OtherError(CaUsedAsEndEntity))", SELF_SIGNED_MESSAGE)
}

/// Returns a builder for a client of `url` that follows no redirects. `ca` (PEM) replaces the system's CAs.
pub fn create_client_builder(url: &str, ca: Option<&str>) -> Result<ClientBuilder, &'static str> {
    // reqwest uses the process-wide default provider. This fails only if one is already installed.
    let _ = CryptoProvider::clone(&create_crypto_provider()).install_default();
    let mut builder = Client::builder().redirect(Policy::none());
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    match ca {
        Some(pem) => {
            let verifier =
                PinnedCertificateVerifier::from_pem(pem).ok_or("`ca` holds no certificate; give it a PEM file")?;
            let tls = ClientConfig::builder_with_provider(create_crypto_provider())
                .with_safe_default_protocol_versions()
                .expect("ring supports TLS 1.2 and 1.3")
                .dangerous();
            let tls = tls.with_custom_certificate_verifier(Arc::new(verifier));
            Ok(builder.tls_backend_preconfigured(tls.with_no_client_auth()))
        }
        // Loading the system's certificates is slow, and a machine may have none.
        None if url.starts_with("http:") => Ok(builder.tls_certs_only([])),
        None => Ok(builder),
    }
}

pub fn is_loopback(url: &str) -> bool {
    let is_local = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    };
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(is_local))
}

/// Returns no certificates if any in `pem` is malformed.
pub fn parse_certificates(pem: &str) -> Vec<CertificateDer<'static>> {
    let pem = pem.trim_start_matches('\u{feff}').as_bytes();
    let certificates: Result<_, _> = CertificateDer::pem_slice_iter(pem).collect();
    certificates.unwrap_or_default()
}

/// Accepts a certificate that is signed by a pinned one, or is identical to one regardless of the host name.
/// The latter supports self-signed certificates and connections to the local server.
#[derive(Debug)]
struct PinnedCertificateVerifier {
    pinned: Vec<CertificateDer<'static>>,
    ca_verifier: Arc<WebPkiServerVerifier>,
}

impl PinnedCertificateVerifier {
    fn from_pem(pem: &str) -> Option<Self> {
        let (pinned, mut roots) = (parse_certificates(pem), RootCertStore::empty());
        roots.add_parsable_certificates(pinned.iter().cloned());
        let ca_verifier =
            WebPkiServerVerifier::builder_with_provider(Arc::new(roots), create_crypto_provider()).build().ok()?;
        Some(Self { pinned, ca_verifier })
    }
}

impl ServerCertVerifier for PinnedCertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pinned.iter().any(|pinned| pinned[..] == certificate[..]) {
            return Ok(ServerCertVerified::assertion());
        }
        self.ca_verifier.verify_server_cert(certificate, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.ca_verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.ca_verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.ca_verifier.supported_verify_schemes()
    }
}
