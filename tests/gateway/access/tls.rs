//! `--ssl-cert-file` and `--ssl-key-file`.

use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;

use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::listeners::{Process, ask_over};
use crate::support::*;

const TLS: &str = "--ssl-cert-file own.crt --ssl-key-file own.key";

/// Writes `NAME.crt` and `NAME.key`, for `localhost`.
fn write_pair(home: &Home, name: &str) -> CertificateDer<'static> {
    let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    // As an editor on Windows would save it.
    let saved = format!("\u{feff}{}", pair.cert.pem().replace('\n', "\r\n"));
    home.write(&format!("{name}.crt"), &saved);
    home.write(&format!("{name}.key"), &pair.signing_key.serialize_pem());
    pair.cert.der().clone()
}

fn address(home: &Home) -> String {
    let log = home.read("log");
    let (_, rest) = log.split_once("listening on https://").unwrap();
    rest.lines().next().unwrap().to_owned()
}

#[test]
#[allow(deprecated, reason = "rustls marks ring for having no post-quantum key exchange")]
fn clients_and_commands_reach_a_gateway_on_tls() {
    let home = Home::new(TWO_MODELS);
    let mut roots = RootCertStore::empty();
    roots.add(write_pair(&home, "own")).unwrap();
    write_pair(&home, "other");
    let _gateway = Process::start(&home, TLS);
    let address = address(&home);

    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let client = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let stream = StreamOwned::new(client, TcpStream::connect(&address).unwrap());
    assert_says(&ask_over(stream), &["200 OK"]);

    let port = address.rsplit_once(':').unwrap().1;
    assert_eq!(home.json("ps")["models"][0]["state"], "loaded");
    let elsewhere = format!("ps --state-dir other --port {port}");
    assert_eq!(home.run(&format!("{elsewhere} --ssl-cert-file own.crt")).0, 0);
    for wrong in ["", "--ssl-cert-file other.crt"] {
        assert_says(
            &home.run(&format!("{elsewhere} {wrong}")).1,
            &["no gateway", "--ssl-cert-file"],
        );
    }
    let config = home.run(&format!("connect opencode --port {port}")).1;
    assert_says(&config, &[&format!("https://{address}/v1")]);
}

#[test]
fn a_client_that_never_starts_its_handshake_is_closed() {
    let home = Home::new(TWO_MODELS);
    write_pair(&home, "own");
    let _gateway = Process::start(&home, &format!("{TLS} --sender-timeout 100ms"));
    let mut silent = TcpStream::connect(address(&home)).unwrap();
    silent.set_read_timeout(Some(TIMEOUT)).unwrap();
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_bad_file_stops_the_start_and_is_named() {
    let home = Home::new(TWO_MODELS);
    write_pair(&home, "own");
    write_pair(&home, "other");
    home.write("cut.crt", &home.read("own.crt")[..200]);
    home.write("locked.key", &home.read("own.key").replace("PRIVATE", "ENCRYPTED PRIVATE"));
    home.write("junk.crt", &home.read("own.key").replace("PRIVATE KEY", "CERTIFICATE"));
    for (certificate, key, phrase) in [
        ("own.crt", "", "needs both"),
        ("", "own.key", "needs both"),
        ("absent.crt", "own.key", "cannot read absent.crt"),
        ("own.key", "own.crt", "own.key holds no whole PEM certificate"),
        ("cut.crt", "own.key", "cut.crt holds no whole PEM certificate"),
        ("junk.crt", "own.key", "junk.crt is damaged"),
        ("own.crt", "large.gguf", "large.gguf holds no whole PEM private key"),
        ("own.crt", "locked.key", "locked.key has a passphrase"),
        ("own.crt", "other.key", "other.key does not belong"),
    ] {
        let args = format!("doctor --ssl-cert-file={certificate} --ssl-key-file={key}");
        assert_says(&home.run(&args).1, &[phrase]);
        assert_eq!(home.run(&args.replace("doctor", "serve")).0, 1);
    }
}
