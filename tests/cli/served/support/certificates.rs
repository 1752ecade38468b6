//! A private CA generated for each test run, so that the repository contains no private key.

use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

static TEST_CA: LazyLock<CertifiedIssuer<KeyPair>> = LazyLock::new(|| {
    let mut params = build_params("Test CA");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
});

/// A certificate and its private key, both in PEM.
pub struct TlsKeyPair {
    pub certificate: String,
    pub key: String,
}

fn build_params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

/// The CA's certificate, in PEM.
pub fn get_ca_certificate() -> String {
    TEST_CA.pem()
}

/// Issues a certificate that is valid for 127.0.0.1.
pub fn issue_certificate(common_name: &str) -> TlsKeyPair {
    let key = KeyPair::generate().unwrap();
    TlsKeyPair {
        certificate: build_params(common_name).signed_by(&key, &*TEST_CA).unwrap().pem(),
        key: key.serialize_pem(),
    }
}
