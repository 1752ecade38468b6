//! The commands for developing an app, which need no server.

mod eval;
mod explain;
mod init;
mod json_lines;
mod run;
mod test;
mod validate;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};

use super::{OutputFormat, UsageError, print_diagnostics, print_stderr};
use crate::app_config::{self, AppFiles};
use crate::format::event_file::{EventFile, EventFileError, EventFileFormat};
use crate::local::{LocalExecutor, SimulatedPartition};
use crate::model::Limits;
use crate::pipeline::{AcceptAll, PipelineOptions};
use crate::plan::{IngressId, Plan};
pub use eval::EvalCommand;

/// The hash key of commands that run without a server. It is not a secret.
const TEST_HASH_KEY: &[u8] = b"millrace-test-key";

#[derive(Subcommand)]
pub enum LocalAppCommand {
    /// Create a starter app with a test
    Init(init::InitCommand),
    /// Run an app on a file of events and print its outputs; needs no server
    Run(run::RunCommand),
    /// Run the test cases in an app's tests/ directory; needs no server
    Test(test::TestCommand),
    /// Trace an event through an app, step by step; needs no server
    Explain(explain::ExplainCommand),
}

#[derive(Subcommand)]
pub enum LocalConfCommand {
    /// Report every problem of an app; needs no server
    Validate(DirectoryArgs),
    /// Print the JSON Schema of processing-conf.json, for editors
    Schema {
        /// Accepted and ignored, because every app has the same schema
        #[arg(long, hide = true)]
        directory: Option<PathBuf>,
    },
}

impl LocalAppCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        match self {
            Self::Init(command) => command.run(),
            Self::Run(command) => command.run(output),
            Self::Test(command) => command.run(),
            Self::Explain(command) => command.run(),
        }
    }
}

impl LocalConfCommand {
    pub fn run(self, output: OutputFormat) -> anyhow::Result<()> {
        match self {
            Self::Validate(directory) => validate::run(&directory, output),
            Self::Schema { .. } => Ok(writeln!(io::stdout(), "{:#}", app_config::build_json_schema())?),
        }
    }
}

#[derive(Args)]
pub struct DirectoryArgs {
    /// The app's directory
    #[arg(long, value_name = "DIR", default_value = ".")]
    directory: PathBuf,
}

impl DirectoryArgs {
    fn read_files(&self) -> Result<AppFiles, app_config::AppFilesError> {
        AppFiles::read_dir(&self.directory, &Limits::default())
    }
}

fn compile_app(files: &AppFiles) -> Result<Plan, app_config::Diagnostics> {
    Plan::compile(files, &Limits::default(), Some(TEST_HASH_KEY))
}

/// Compiles an app that is about to run, and prints its warnings.
fn compile_and_warn(files: &AppFiles) -> Result<Plan, app_config::Diagnostics> {
    compile_app(files).inspect(|plan| {
        print_diagnostics(&plan.warnings);
        if plan.uses_hash_key() {
            print_stderr(format_args!("note: `hash` uses a fixed test key here; a server's hashes will differ"));
        }
    })
}

/// The flags of a command that reads events.
#[derive(Args)]
pub struct EventFileArgs {
    /// The event file [default: standard input]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The format of the event file
    #[arg(long, value_enum, default_value_t)]
    format: EventFileFormat,
}

impl EventFileArgs {
    pub fn open(&self) -> Result<EventFile, EventFileError> {
        EventFile::open(self.file.as_deref(), self.format, &Limits::default())
    }
}

/// The flags that select the ingress for the events of a file.
#[derive(Args)]
struct IngressArgs {
    /// The ingress that receives the events [default: the first]
    #[arg(long, value_name = "UID")]
    ingress: Option<String>,
    /// Treat the events as records of this topic, which selects the ingress
    #[arg(long, conflicts_with = "ingress")]
    topic: Option<String>,
}

impl IngressArgs {
    fn create_partition(&self, plan: &Plan) -> Result<SimulatedPartition, UsageError> {
        if let Some(topic) = &self.topic {
            let ingress_id = plan.find_ingress(topic).ok_or_else(|| {
                UsageError(format!("no ingress reads {topic:?}; specify an input topic, or one that matches a pattern"))
            })?;
            let mut partition = SimulatedPartition::new(plan, ingress_id);
            partition.topic.clone_from(topic);
            return Ok(partition);
        }
        let uids = plan.ingresses.iter().map(|ingress| ingress.uid.as_str());
        let index = (self.ingress.as_ref()).map(|uid| find_uid("ingress", uid, uids));
        Ok(simulate_partition(plan, index.transpose()?.map(IngressId::new)))
    }
}

/// Uses the first ingress if `ingress_id` is `None`.
fn simulate_partition(plan: &Plan, ingress_id: Option<IngressId>) -> SimulatedPartition {
    if ingress_id.is_none() && plan.ingresses.len() > 1 {
        let uid = &plan.ingresses[0].uid;
        print_stderr(format_args!("The events go to the first ingress, {uid}."));
    }
    SimulatedPartition::new(plan, ingress_id.unwrap_or(IngressId::new(0)))
}

fn create_executor(plan: &Arc<Plan>, now_ms: i64) -> LocalExecutor {
    let options = PipelineOptions { accepts_plain_json: true, ..PipelineOptions::without_job("local") };
    LocalExecutor::new(plan, options, now_ms, AcceptAll)
}

/// Returns the index of `uid` in `uids`. `component` names what they identify, for the error message.
fn find_uid<'a>(component: &str, uid: &str, uids: impl Iterator<Item = &'a str>) -> Result<usize, UsageError> {
    let uids = Vec::from_iter(uids);
    let index = uids.iter().position(|candidate| *candidate == uid);
    let uids = uids.join(", ");
    index.ok_or_else(|| UsageError(format!("the app has no {component} `{uid}`; choose from {uids}")))
}

/// Buffers standard output, but flushes it before waiting for more input.
#[derive(Default)]
struct BufferedStdout {
    buffer: Vec<u8>,
}

impl BufferedStdout {
    #[inline]
    fn flush_if_due(&mut self, input: &EventFile) -> io::Result<()> {
        if self.buffer.len() >= 64 << 10 || input.is_buffer_empty() {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let result = io::stdout().write_all(&self.buffer);
        self.buffer.clear();
        result
    }
}
