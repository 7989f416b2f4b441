//! A client of warmbunk's own API, with which commands talk to a gateway that is running.

pub mod chat;
pub mod pinned;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use reqwest::header::{HOST, SERVER};
use reqwest::{Method, RequestBuilder, Response, StatusCode, redirect};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::types::error::ErrorBody;
use super::types::models::{Accepted, ModelOrder};
use super::types::status::{SERVER_NAME, StatusReply};
use super::types::{LOAD_PATH, RESERVATION_PATH, STATUS_PATH, UNLOAD_PATH};
use crate::backend::upstream::tls::tls_provider;
use crate::base::error::{Error, ErrorKind};
use crate::platform::net::through_socket;
use crate::state::running_gateways::{GatewayAddress, ListenAddress};

const LARGEST_REPLY: usize = 64 << 20;
const HEALTH_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a load or an unload may take to be accepted. The checks before a load run the engine.
const ORDER_TIMEOUT: Duration = Duration::from_secs(180);

/// The address at which to connect to a listener. For one on all addresses, that is loopback.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

/// A client of one gateway. Each of its requests has a connection of its own.
#[derive(Clone)]
pub struct GatewayClient {
    pub address: ListenAddress,
    pub api_prefix: String,
    /// The certificate that the gateway must show. `None` for plain HTTP.
    pub certificate: Option<CertificateDer<'static>>,
    pub key: Option<String>,
}

/// A reservation of a gateway's cards. It ends when this is dropped, which closes its connection.
pub struct HeldReservation {
    _response: Response,
}

impl GatewayAddress {
    /// A client of the gateway at this address.
    pub fn client(&self) -> GatewayClient {
        GatewayClient {
            address: ListenAddress::Tcp(self.address),
            api_prefix: String::new(),
            certificate: None,
            key: self.key.clone(),
        }
    }

    /// Whether what listens at this address is a gateway.
    pub async fn is_warmbunk(&self) -> bool {
        self.client().is_warmbunk().await
    }
}

impl GatewayClient {
    /// Whether what listens at the address is a gateway. This sends no key, since it may not be.
    pub async fn is_warmbunk(&self) -> bool {
        let Ok(request) = self.request(Method::GET, "/health") else {
            return false;
        };
        let response = request.timeout(HEALTH_TIMEOUT).send().await;
        response
            .is_ok_and(|reply| reply.headers().get(SERVER).is_some_and(|name| name == SERVER_NAME))
    }

    /// Reads the gateway's status.
    pub async fn status(&self) -> Result<StatusReply, Error> {
        self.get(STATUS_PATH).await
    }

    /// Reads the JSON at `path`, which may have a query.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.call(self.request(Method::GET, path)?, READ_TIMEOUT).await
    }

    /// Posts JSON to `path`, and reads the whole reply within `limit`.
    pub async fn post(&self, path: &str, body: &Value, limit: Duration) -> Result<Value, Error> {
        self.call(self.request(Method::POST, path)?.json(body), limit).await
    }

    /// Has the gateway read its preset again, and returns when that is in use.
    pub async fn reload(&self) -> Result<(), Error> {
        let request = self.request(Method::GET, "/models?reload=1")?;
        self.call::<IgnoredAny>(request, ORDER_TIMEOUT).await.map(drop)
    }

    /// Has the gateway start to load a model, unless that is running already.
    pub async fn load(&self, model: &str) -> Result<(), Error> {
        self.order(LOAD_PATH, model).await
    }

    /// Has the gateway start to unload a model, if that is running.
    pub async fn unload(&self, model: &str) -> Result<(), Error> {
        self.order(UNLOAD_PATH, model).await
    }

    /// Reserves the cards, and waits until the gateway has stopped its engines.
    pub async fn reserve(&self) -> Result<HeldReservation, Error> {
        let mut response = self.send(self.request(Method::POST, RESERVATION_PATH)?).await?;
        // The first line comes when every engine has gone. If the body ends or breaks instead, the
        // gateway has shut down, and is out of the way too.
        let _ = response.chunk().await;
        Ok(HeldReservation { _response: response })
    }

    async fn order(&self, path: &str, model: &str) -> Result<(), Error> {
        let request = self.request(Method::POST, path)?.json(&ModelOrder { model });
        match self.call::<Accepted>(request, ORDER_TIMEOUT).await {
            Err(error) if error.kind != ErrorKind::AlreadyDone => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends a request, and reads its whole reply within `limit`.
    async fn call<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        limit: Duration,
    ) -> Result<T, Error> {
        let exchange = async { self.read_json(self.send(request).await?).await };
        timeout(limit, exchange).await.map_err(|error| self.no_answer(&error))?
    }

    /// Sends a request with the key. A reply whose status is not a success becomes an error.
    async fn send(&self, mut request: RequestBuilder) -> Result<Response, Error> {
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        let response = request.send().await.map_err(|error| self.no_answer(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        if status == StatusCode::UNAUTHORIZED {
            let cause = format!("the gateway at {} needs its key", self.address);
            return Err(Error::permanent(cause, "set LLAMA_API_KEY, or pass --api-key"));
        }
        // A reverse proxy may answer with JSON of another shape.
        match serde_json::from_value::<ErrorBody>(self.read_json(response).await?) {
            Ok(body) => Err(body.error.into_error()),
            Err(_) => Err(Error::permanent(status.as_str(), "see its log")),
        }
    }

    async fn read_json<T: DeserializeOwned>(&self, mut response: Response) -> Result<T, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.no_answer(&error))? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                return Err(self.no_answer(&std::io::Error::other("length limit exceeded")));
            }
            body.extend_from_slice(&chunk);
        }
        serde_json::from_slice(&body).map_err(|error| self.no_answer(&error))
    }

    /// Starts a request without the key. It goes straight to the gateway, whatever proxy the
    /// environment names, and follows no redirect.
    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Error> {
        // Even for plain HTTP, since reqwest would otherwise read the system's certificates.
        let tls = pinned::client_config(tls_provider(), self.certificate.clone());
        let builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .tls_backend_preconfigured(tls.map_err(|error| self.no_answer(&error))?);
        // The URL's host is only a placeholder, because a URL can hold neither a socket's path nor
        // the scope of an IPv6 address.
        let (builder, authority) = match &self.address {
            ListenAddress::Tcp(address) => (
                builder.resolve("localhost", reachable(*address)),
                format!("localhost:{}", address.port()),
            ),
            ListenAddress::Unix(socket) => {
                let builder = through_socket(builder, socket);
                (builder.map_err(|error| self.no_answer(&error))?, "localhost".to_owned())
            }
        };
        let client = builder.build().map_err(|error| self.no_answer(&error))?;
        let scheme = if self.certificate.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{authority}{}{path}", self.api_prefix);
        Ok(client.request(method, url).header(HOST, "localhost"))
    }

    /// The error for a gateway that cannot be reached or understood. It names the innermost cause,
    /// since reqwest's own message says only that a request has failed.
    fn no_answer(&self, mut error: &dyn std::error::Error) -> Error {
        while let Some(source) = error.source() {
            error = source;
        }
        let cause = format!("the gateway at {} gives no answer: {error}", self.address);
        Error::retryable(cause, "see its log")
    }
}
