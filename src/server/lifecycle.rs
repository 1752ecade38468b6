//! Server lifecycle: listens immediately, connects in the background, and shuts down on a signal.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use super::auth::Authenticator;
use super::config::{Secret, ServerConfig, UserConfig};
use super::home::{HomeDirectory, ServerLogin};
use super::startup::{Readiness, ServerStartup, StartupApp};
use super::{listener, routes};
use crate::api::Role;
use crate::model::STACK_BYTES;

/// The admin user whose password the server stores in `$MILLRACE_HOME`.
const LOCAL_USER: &str = "local";
/// The two timeouts together stay below Kubernetes' default grace period of 30 s.
const JOB_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs until SIGTERM or Ctrl-C.
pub fn serve(config: ServerConfig, apps: Vec<StartupApp>) -> anyhow::Result<()> {
    let home = HomeDirectory::locate()?;
    let _lock = home.lock()?;
    // The async thread only does I/O. Operations run on blocking threads, whose stacks must fit scripts.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(64)
        .enable_all()
        .build()?;
    let tracer = config.tracer.clone();
    let result = runtime.block_on(run_server(config, home, apps));
    tracer.inspect(|tracer| tracer.shutdown());
    runtime.shutdown_background();
    result
}

async fn run_server(config: ServerConfig, home: HomeDirectory, apps: Vec<StartupApp>) -> anyhow::Result<()> {
    let mut signals = ShutdownSignals::listen()?;
    let identity = home.load_or_create_identity()?;
    let listener = TcpListener::bind(&config.listen)
        .await
        .with_context(|| format!("cannot listen on {:?}; give --listen a free HOST:PORT", config.listen))?;
    let address = listener.local_addr()?;
    let scheme = config.tls.as_ref().map_or("http", |_| "https");
    let local_url = format!("{scheme}://{}", to_connectable_address(address));
    home.save_local_server(&ServerLogin {
        url: local_url.clone(),
        username: LOCAL_USER.into(),
        password: identity.password.clone(),
        ca: config.tls.as_ref().map(|tls| tls.certificate.clone()),
    })?;
    tracing::info!("listening on {scheme}://{address}");
    tracing::info!("`management-cli env console` prints a link that logs you in to the console");
    if config.tls.is_none() && !address.ip().is_loopback() {
        tracing::warn!("the API uses plain HTTP, so passwords and events are sent unencrypted; set `tls`");
    }

    if let Ok(Some(login)) = home.load_login()
        && login.url != local_url
    {
        let url = login.url;
        tracing::warn!("CLI commands are sent to {url} instead of this server, until `management-cli env logout`");
    }

    let local_user =
        UserConfig { name: LOCAL_USER.into(), role: Role::Admin, password: Secret::new(identity.password.as_str()) };
    let authenticator = Authenticator::new(&config.users, &local_user);
    let tls = config.tls.as_ref().map(|tls| tls.server.clone().into());
    let (readiness_sender, readiness) = watch::channel(Readiness::Starting);
    let router = routes::build_router(readiness.clone(), Arc::new(authenticator), &config.limits);
    let startup = ServerStartup { config, home, identity, apps };
    let startup_task = tokio::task::spawn_blocking(move || startup.run(&readiness_sender));

    let (shutdown_sender, shutdown) = watch::channel(());
    let listener_task = tokio::spawn(listener::serve(listener, tls, router, shutdown));

    tokio::select! {
        Err(error) = async { startup_task.await? } => return Err(error),
        () = signals.recv() => tracing::info!("stopping"),
    }
    drop(shutdown_sender);
    let admin = readiness.borrow().get_admin();
    let job_shutdown_task = tokio::task::spawn_blocking(move || admin.map(|admin| admin.shutdown()));
    tokio::select! {
        stopped = timeout(JOB_SHUTDOWN_TIMEOUT, job_shutdown_task) => if stopped.is_err() {
            tracing::warn!("the jobs did not stop in time; they will resume from their last commit");
        },
        () = signals.recv() => bail!("stopped immediately; the jobs will resume from their last commit"),
    }
    let _ = timeout(REQUEST_DRAIN_TIMEOUT, listener_task).await;
    tracing::info!("stopped");
    Ok(())
}

/// Replaces a wildcard address with loopback, so that a local client can connect to it.
fn to_connectable_address(mut address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(_) if address.ip().is_unspecified() => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) if address.ip().is_unspecified() => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address
}

#[cfg(unix)]
struct ShutdownSignals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl ShutdownSignals {
    fn listen() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn recv(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct ShutdownSignals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl ShutdownSignals {
    fn listen() -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn recv(&mut self) {
        self.0.recv().await;
    }
}
