//! The certificate and private key of `--ssl-cert-file` and `--ssl-key-file`.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::ring::sign::any_supported_type;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{self, CertificateError, InconsistentKeys, ServerConfig};

use crate::backend::upstream::tls::tls_provider;
use crate::base::error::Error;

/// The most bytes that are read of a PEM file: far above any chain, and far below a model that was
/// named by mistake.
const LARGEST_FILE: u64 = 1 << 20;

const CERTIFICATE_HINT: &str = "point --ssl-cert-file at a file with `BEGIN CERTIFICATE` in it";

/// Reads a certificate chain and its key, checks that they belong together, and makes the server's
/// TLS settings.
pub fn acceptor(certificate_file: &Path, key_file: &Path) -> Result<TlsAcceptor, Error> {
    let chain = certificates(certificate_file)?;
    let key = any_supported_type(&private_key(key_file)?).map_err(|_| {
        Error::permanent(
            format!("the private key in {} is damaged, or of an unusable kind", key_file.display()),
            "use RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519",
        )
    })?;
    let pair = CertifiedKey::new(chain, key);
    match pair.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            return Err(Error::permanent(
                format!(
                    "the key in {} does not belong to the first certificate in {}",
                    key_file.display(),
                    certificate_file.display()
                ),
                "pass the two files of one pair, with the server's own certificate first",
            ));
        }
        Err(rustls::Error::InvalidCertificate(CertificateError::BadEncoding)) => {
            let cause = format!("the certificate in {} is damaged", certificate_file.display());
            return Err(Error::permanent(cause, "copy or issue it again"));
        }
        // `openssl x509 -req` writes version 1, which rustls cannot inspect but clients accept.
        _ => {}
    }
    let mut config = ServerConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::permanent(format!("cannot set up TLS: {error}"), "report this"))?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    config.alpn_protocols = vec![b"http/1.1".to_vec(), b"http/1.0".to_vec()];
    Ok(Arc::new(config).into())
}

/// Reads the chain in a PEM file. The result is never empty.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let pem = read(path, CERTIFICATE_HINT)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => {
            let cause = format!("{} holds no whole PEM certificate", path.display());
            Err(Error::permanent(cause, CERTIFICATE_HINT))
        }
    }
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let hint = "point --ssl-key-file at a file with `BEGIN PRIVATE KEY` in it";
    let pem = read(path, hint)?;
    PrivateKeyDer::from_pem_slice(&pem).map_err(|_| {
        let shown = path.display();
        if String::from_utf8_lossy(&pem).contains("ENCRYPTED") {
            return Error::permanent(
                format!("the private key in {shown} has a passphrase"),
                "write a copy without one: `openssl pkey -in FILE -out COPY`",
            );
        }
        Error::permanent(format!("{shown} holds no whole PEM private key"), hint)
    })
}

/// Reads a PEM file, without a byte order mark. `hint` is an error's next step.
fn read(path: &Path, hint: &str) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes))
        .map_err(|error| {
            Error::permanent(format!("cannot read {}: {error}", path.display()), hint)
        })?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
