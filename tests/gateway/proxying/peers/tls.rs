//! Peers with an `https` URL.

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, date_time_ymd};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::proxying::scripted::{Scripted, json_response, send};
use crate::support::*;

fn parameters(name: &str) -> CertificateParams {
    let mut parameters = CertificateParams::new([name.to_owned()]).unwrap();
    parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
    parameters
}

/// As `openssl req -x509` makes them.
fn authority(name: &str) -> CertificateParams {
    let mut parameters = parameters(name);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters
}

/// Starts a server whose certificate `issuer` has signed, or else it itself. Returns that too.
fn serve(parameters: &CertificateParams, issuer: Option<&Issuer<KeyPair>>) -> (Scripted, String) {
    let key = KeyPair::generate().unwrap();
    let certificate = match issuer {
        Some(issuer) => parameters.signed_by(&key, issuer).unwrap(),
        None => parameters.self_signed(&key).unwrap(),
    };
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "the provider is the one that `Home` installs")]
    let builder = ServerConfig::builder().with_no_client_auth();
    let config = builder.with_single_cert(vec![certificate.der().clone()], key).unwrap();
    let answer = json_response("200 OK", "{}");
    let server = Scripted::start(Some(config), move |_, connection| send(connection, &answer));
    (server, certificate.pem())
}

#[test]
fn a_certificate_is_checked_and_a_bad_one_is_explained() {
    let home = Home::new("").with_variable("SSL_CERT_FILE", "trusted.pem");
    let key = KeyPair::generate().unwrap();
    let mut trusted = authority("root").self_signed(&key).unwrap().pem();
    let issuer = Issuer::new(authority("root"), key);
    let expired = |mut parameters: CertificateParams| {
        parameters.not_after = date_time_ymd(2001, 1, 1);
        parameters
    };
    let mut cases = Vec::new();
    for (parameters, phrase) in [
        (parameters("localhost"), ""),
        (parameters("other"), "is for another name"),
        (expired(parameters("localhost")), "has expired"),
    ] {
        cases.push((serve(&parameters, Some(&issuer)).0, phrase));
    }
    for (parameters, phrase) in [
        (parameters("localhost"), ""),
        (authority("localhost"), ""),
        (authority("other"), "is for another name"),
        (expired(authority("localhost")), "has expired"),
    ] {
        let (server, own) = serve(&parameters, None);
        trusted += &own;
        cases.push((server, phrase));
    }
    for parameters in [parameters("localhost"), authority("localhost")] {
        cases.push((serve(&parameters, None).0, "SSL_CERT_FILE"));
    }
    let section = |(server, _): &(Scripted, _)| {
        format!("[{0}]\ngateway.url = https://localhost:{0}\ngateway.api-key = k\n", server.port)
    };
    home.write("models-preset.ini", &cases.iter().map(section).collect::<String>());
    let gateway = home.serve("");

    // The file is first read for a request, and again if that has failed.
    gateway.ask(&cases[0].0.port.to_string()).assert_error(503, &["trusted.pem", "SSL_CERT_FILE"]);
    gateway.write("trusted.pem", &format!("\u{feff}{}", trusted.replace('\n', "\r\n")));
    for (server, phrase) in cases {
        let reply = gateway.ask(&server.port.to_string());
        if phrase.is_empty() {
            reply.assert_ok();
            assert_eq!(server.last().header("authorization"), Some("Bearer k"));
        } else {
            reply.assert_error(503, &["its certificate", phrase]);
            assert_eq!(server.count(), 0);
        }
    }
}

#[test]
fn the_certificates_are_not_read_on_the_thread_of_the_streams() {
    let home = Home::new("").with_variable("LD_PRELOAD", stand_in_disk());
    let (peer, certificate) = serve(&parameters("localhost"), None);
    home.write("own.pem", &certificate);
    home.write(
        "models-preset.ini",
        &format!("[far]\ngateway.url = https://localhost:{}", peer.port),
    );
    let gateway = home.with_variable("SSL_CERT_FILE", "own.pem").serve("");
    gateway.get("/health").assert_ok();
    gateway.write("audit", &gateway.pid().to_string());
    gateway.ask("far").assert_ok();
    assert_eq!(std::fs::read_to_string(gateway.path("audited")).unwrap_or_default(), "");
}

#[test]
fn a_proxy_is_asked_for_a_tunnel_and_sees_no_key() {
    let proxy = Scripted::answering(json_response("403 No", ""));
    let far = Home::new(TWO_MODELS).serve("");
    // This machine, by an address that is not a loopback one.
    let unspecified = far.address.replace("127.0.0.1", "0.0.0.0");
    let preset = format!(
        "[far]\ngateway.url = https://{unspecified}\ngateway.api-key = peer-key\n\
        [plain]\ngateway.url = https://{}",
        far.address
    );
    let home = Home::new(&preset).with_variable("SSL_CERT_FILE", "own.pem");
    home.write("own.pem", &serve(&parameters("localhost"), None).1);
    let gateway = home.with_variable("HTTPS_PROXY", format!("127.0.0.1:{}", proxy.port)).serve("");
    gateway.ask("far").assert_error(503, &["'far'", "HTTPS_PROXY"]);
    assert!(proxy.last().head.starts_with(&format!("CONNECT {unspecified} ")));
    assert!(!proxy.last().head.contains("peer-key"));
    gateway.ask("plain").assert_error(503, &["does not speak TLS", "http://"]);
    assert_eq!(proxy.count(), 1);
}
