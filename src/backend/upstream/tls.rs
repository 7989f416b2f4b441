//! TLS to other servers: whom to trust, and what to tell the user about a bad certificate.
//!
//! Nothing here is read or built until the first request to an `https` URL.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustls_platform_verifier::Verifier;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use crate::base::error::Error;
use crate::blocking::{self, DISK_TIMEOUT};
use crate::download;

/// The variable that names a PEM file of certificates to trust.
const CERTIFICATE_FILE: &str = "SSL_CERT_FILE";
const TRUST_HINT: &str = "if the certificate is your own, start warmbunk with SSL_CERT_FILE set \
    to a PEM file that has it, or the authority that issued it";

/// Shared, so that a later connection resumes an earlier one's session.
static CONNECTOR: OnceCell<TlsConnector> = OnceCell::const_new();

/// The cryptography behind TLS. It is ring's, which builds quickly and with nothing but a C compiler.
#[allow(deprecated, reason = "rustls marks ring for having no post-quantum key exchange")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// The settings for all connections. The first call reads the trusted certificates.
pub async fn connector() -> Result<TlsConnector, Error> {
    let build = || async {
        let built = blocking::run("certificates", DISK_TIMEOUT, build_connector).await;
        built.unwrap_or_else(|| Err("their files do not answer".to_owned()))
    };
    CONNECTOR.get_or_try_init(build).await.cloned().map_err(|problem| {
        Error::retryable(
            format!("the trusted certificates cannot be read: {problem}"),
            "point SSL_CERT_FILE at a PEM file, or unset it and install the system's ca-certificates",
        )
    })
}

fn build_connector() -> Result<TlsConnector, String> {
    let own = own_certificates()?;
    let system = Verifier::new_with_extra_roots(own.clone(), tls_provider());
    let trust = Trust { system: system.map_err(|error| error.to_string())?, own };
    let mut config = ClientConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// The certificates in [`CERTIFICATE_FILE`], which Windows and macOS would not read by themselves.
fn own_certificates() -> Result<Vec<CertificateDer<'static>>, String> {
    let Some(path) = std::env::var_os(CERTIFICATE_FILE).filter(|path| !path.is_empty()) else {
        return Ok(Vec::new());
    };
    let path = PathBuf::from(path);
    let bytes = std::fs::read(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    // This follows a byte order mark.
    let (pem, _, _) = encoding_rs::UTF_8.decode(&bytes);
    let usable: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .flatten()
        .filter(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok())
        .collect();
    if usable.is_empty() {
        return Err(format!("{} holds no whole PEM certificate", path.display()));
    }
    Ok(usable)
}

/// Starts TLS on a connection to `host`. That is done on another thread, because Windows and macOS
/// may go to the network to check a certificate.
pub async fn handshake(
    connector: TlsConnector,
    host: &str,
    tcp: TcpStream,
) -> Result<TlsStream<TcpStream>, Error> {
    let name = ServerName::try_from(host.to_owned()).map_err(|_| {
        Error::retryable("no certificate can be for its name", "correct `gateway.url`")
    })?;
    let handshake = async move { connector.connect(name, tcp).await.map_err(explain) };
    download::thread::run(handshake).await
}

fn explain(error: io::Error) -> Error {
    let (cause, next_step) = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(problem)) => explain_certificate(problem),
        Some(rustls::Error::InvalidMessage(_)) => (
            "it does not speak TLS".to_owned(),
            "write http:// in `gateway.url`, or check its port",
        ),
        _ => (
            format!("the TLS handshake failed ({error})"),
            "check the port in `gateway.url`, and that the server offers TLS 1.2 or 1.3 there",
        ),
    };
    Error::retryable(cause, next_step)
}

fn explain_certificate(problem: &CertificateError) -> (String, &'static str) {
    use CertificateError::*;
    match problem {
        NotValidForName | NotValidForNameContext { .. } => (
            format!("its certificate is for another name ({problem})"),
            "write a name in `gateway.url` that the certificate has as a subjectAltName",
        ),
        Expired | ExpiredContext { .. } => {
            ("its certificate has expired".to_owned(), "renew it, or check this machine's clock")
        }
        NotValidYet | NotValidYetContext { .. } => {
            ("its certificate is not valid yet".to_owned(), "check both machines' clocks")
        }
        _ => (format!("its certificate is not trusted ({problem})"), TRUST_HINT),
    }
}

/// The system's verifier, which also accepts a server whose own certificate the user has named.
#[derive(Debug)]
struct Trust {
    system: Verifier,
    own: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.system.verify_server_cert(end_entity, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks its certificate as an authority, which rustls refuses of a
            // server. It has checked the dates by then, but not the name.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if self.own.iter().any(|own| own == end_entity) =>
            {
                verify_server_name(&ParsedCertificate::try_from(end_entity)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.system.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.system.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.system.supported_verify_schemes()
    }
}
