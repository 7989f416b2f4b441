//! Talking to a gateway that is running.

pub mod pinned;

use std::io::{self};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::header::{AUTHORIZATION, HOST, SERVER};
use hyper::{Method, Request, Response, StatusCode};
use serde_json::Value;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_util::either::Either;

use crate::backend::exchange::{UpstreamBody, exchange};
use crate::base::error::Error;
use crate::state::running_gateways::{Address, GatewayAddress};

const LARGEST_REPLY: usize = 64 << 20;

/// Where a gateway listens everywhere, it listens on loopback.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

/// The cryptography behind TLS: ring's, which builds quickly and with nothing but a C compiler.
#[allow(deprecated, reason = "rustls marks ring for having no post-quantum key exchange")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// A client of one gateway.
#[derive(Clone)]
pub struct GatewayClient {
    pub address: Address,
    pub api_prefix: String,
    /// The certificate that the gateway must show. `None` for plain HTTP.
    pub certificate: Option<CertificateDer<'static>>,
    pub key: Option<String>,
}

impl GatewayAddress {
    pub fn remote(&self) -> GatewayClient {
        let address = Address::Tcp(self.address);
        GatewayClient {
            address,
            api_prefix: String::new(),
            certificate: None,
            key: self.key.clone(),
        }
    }

    pub async fn is_warmbunk(&self) -> bool {
        self.remote().is_warmbunk().await
    }

    pub async fn open(&self, path: &str, body: Option<Value>) -> Result<UpstreamBody, Error> {
        self.remote().open(path, body).await
    }
}

impl GatewayClient {
    /// No key is sent before this is known.
    pub async fn is_warmbunk(&self) -> bool {
        let anonymous = Self { key: None, ..self.clone() };
        let health = anonymous.send(Method::GET, "/health", Bytes::new());
        let reply = timeout(Duration::from_secs(5), health).await.ok().and_then(Result::ok);
        reply
            .is_some_and(|reply| reply.headers().get(SERVER).is_some_and(|name| name == "warmbunk"))
    }

    /// A GET without a body, else a POST. Returns the body of a reply that is no error.
    pub async fn open(&self, path: &str, body: Option<Value>) -> Result<UpstreamBody, Error> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let body = body.map(|body| Bytes::from(body.to_string())).unwrap_or_default();
        let sent = self.send(method, path, body).await;
        let (parts, answer) = sent.map_err(|error| self.lost(&error))?.into_parts();
        if parts.status.is_success() {
            return Ok(answer);
        } else if parts.status == StatusCode::UNAUTHORIZED {
            let cause = format!("the gateway at {} needs its key", self.address);
            return Err(Error::permanent(cause, "set LLAMA_API_KEY, or pass --api-key"));
        }
        let reply = self.read(answer).await?;
        let message = reply["error"]["message"].as_str().unwrap_or(parts.status.as_str());
        let (cause, next_step) = message.rsplit_once("; ").unwrap_or((message, "see its log"));
        Err(Error::permanent(cause, next_step))
    }

    pub async fn call(&self, path: &str, body: Option<Value>) -> Result<Value, Error> {
        // An order to load is answered after the model's checks, which run the engine.
        let patience = Duration::from_secs(if body.is_some() { 180 } else { 15 });
        let call = async { self.read(self.open(path, body).await?).await };
        timeout(patience, call).await.map_err(|error| self.lost(&error))?
    }

    async fn read(&self, answer: UpstreamBody) -> Result<Value, Error> {
        let body = Limited::new(answer, LARGEST_REPLY).collect().await;
        let body = body.map_err(|error| self.lost(&*error))?.to_bytes();
        serde_json::from_slice(&body).map_err(|error| self.lost(&error))
    }

    fn lost(&self, error: &dyn std::error::Error) -> Error {
        Error::retryable(
            format!("the gateway at {} gives no answer: {error}", self.address),
            "see its log",
        )
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
    ) -> io::Result<Response<UpstreamBody>> {
        let uri = format!("{}{path}", self.api_prefix);
        let mut request = Request::builder().method(method).uri(uri).header(HOST, "localhost");
        if let Some(key) = &self.key {
            request = request.header(AUTHORIZATION, format!("Bearer {key}"));
        }
        let request = request.body(body).map_err(|_| io::ErrorKind::InvalidInput)?;
        let stream = match &self.address {
            Address::Tcp(address) => Either::Left(TcpStream::connect(reachable(*address)).await?),
            Address::Unix(path) => Either::Right(UnixStream::connect(path).await?),
        };
        let stream = match &self.certificate {
            Some(certificate) => Either::Left(pinned::connect(stream, certificate).await?),
            None => Either::Right(stream),
        };
        exchange(stream, request).await.map_err(io::Error::other)
    }
}
