//! `env`: selects the server that the other commands use.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Subcommand;

use super::client::{ApiClient, LoginSource, ServerUnreachable, normalize_url, read_certificates};
use super::display::{format_value, print_fields, print_json, print_line};
use crate::api::{ApiError, ErrorCode, ServerHealth, SessionToken, paths};
use crate::cli::{OutputFormat, UsageError, print_stderr};
use crate::server::{HomeDirectory, ServerLogin};

/// How long to wait for a server that was just started in the background.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub enum EnvCommand {
    /// Save the server and user for subsequent commands
    Login {
        /// The server's address; a bare host means HTTPS
        #[arg(long, value_name = "URL")]
        management_url: String,
        /// The user name
        #[arg(long, value_name = "NAME")]
        management_username: String,
        /// The password; prompted for if omitted
        #[arg(long, value_name = "PASSWORD", env = "MILLRACE_PASSWORD", hide_env_values = true)]
        management_password: Option<String>,
        /// PEM certificates to trust instead of the system's
        #[arg(long, value_name = "FILE", env = "MILLRACE_CA")]
        ca: Option<PathBuf>,
    },
    /// Show the server in use; succeeds once it is ready
    Info,
    /// Print a link that logs a browser in to the web console
    Console,
    /// Delete the saved login
    Logout,
}

impl EnvCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        match self {
            Self::Login { management_url, management_username, management_password, ca } => log_in(ServerLogin {
                url: normalize_url(&management_url)?,
                username: management_username,
                ca: ca.map(read_certificates).transpose()?,
                password: management_password.map_or_else(prompt_password, Ok)?,
            }),
            Self::Info => print_server_info(output),
            Self::Console => print_console_link(output),
            Self::Logout => {
                let was_logged_in = HomeDirectory::locate()?.delete_login()?;
                print_stderr(if was_logged_in { "Logged out." } else { "You were not logged in." });
                Ok(())
            }
        }
    }
}

fn prompt_password() -> anyhow::Result<String> {
    rpassword::prompt_password("Password: ").map_err(|cause| {
        let hint = "pass --management-password or set MILLRACE_PASSWORD";
        UsageError(format!("cannot prompt for the password ({cause}); {hint}")).into()
    })
}

fn log_in(login: ServerLogin) -> anyhow::Result<()> {
    let client = ApiClient::new(login, LoginSource::SavedLogin)?;
    match client.get::<ServerHealth>(paths::HEALTH, &()) {
        // The server authenticates before it checks readiness, so the password is correct.
        Err(error) if is_unavailable(&error) => print_stderr(format_args!("warning: {error}")),
        result => drop(result?),
    }
    HomeDirectory::locate()?.save_login(&client.login)?;
    let ServerLogin { url, username, .. } = &client.login;
    print_stderr(format_args!("Logged in to {url} as {username:?}."));
    Ok(())
}

fn is_unavailable(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &ApiError| error.code == ErrorCode::Unavailable)
}

/// Retries `send_request` for up to `STARTUP_TIMEOUT` while the server is starting.
fn retry_during_startup<T>(send_request: impl Fn(&ApiClient) -> anyhow::Result<T>) -> anyhow::Result<(T, ApiClient)> {
    let deadline = Instant::now() + STARTUP_TIMEOUT;
    loop {
        // Rediscovered on each attempt, since a starting server may publish another port.
        match ApiClient::discover().and_then(|client| Ok((send_request(&client)?, client))) {
            Err(error) if (error.is::<ServerUnreachable>() || is_unavailable(&error)) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(25));
            }
            result => return result,
        }
    }
}

fn print_console_link(output: OutputFormat) -> anyhow::Result<()> {
    let (SessionToken { token }, client) = retry_during_startup(|client| client.post(paths::SESSIONS, &()))?;
    let ServerLogin { url, username, .. } = &client.login;
    // Browsers do not send the URL fragment, so no proxy logs the token.
    let link = format!("{url}/#login={token}");
    print_stderr(format_args!("This link logs one browser tab in as {username:?}, within 5 minutes:"));
    match output {
        OutputFormat::Json => print_json(&serde_json::json!({"url": link})),
        OutputFormat::Table => print_line(link),
    }
}

fn print_server_info(output: OutputFormat) -> anyhow::Result<()> {
    let (health, client): (ServerHealth, _) = retry_during_startup(|client| client.get(paths::HEALTH, &()))?;
    if output == OutputFormat::Json {
        let mut fields = serde_json::to_value(&health)?;
        fields["url"] = client.login.url.into();
        return print_json(&fields);
    }
    let broker_description = health.bootstrap_servers.map(|brokers| format!("Kafka at {brokers}"));
    print_fields([
        ("Server", client.login.url),
        ("Status", health.status),
        ("Version", health.version),
        ("Cluster", health.cluster),
        ("Topics", broker_description.unwrap_or_else(|| "embedded".into())),
        ("User", format!("{} ({})", health.user.name, format_value(&health.user.role))),
    ])
}
