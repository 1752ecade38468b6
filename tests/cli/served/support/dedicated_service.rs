//! A Kafka or OpenSearch instance dedicated to one test, which may crash or reconfigure it.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::program::run_to_completion;

pub struct DedicatedService {
    name: &'static str,
    directory: TempDir,
    pub port: u16,
    env_vars: Vec<(&'static str, String)>,
}

fn find_free_ports() -> [u16; 2] {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}

impl DedicatedService {
    pub fn start_opensearch() -> Self {
        let [port, _] = find_free_ports();
        let env_vars = vec![("MILLRACE_OPENSEARCH_PORT", port.to_string())];
        Self::start("opensearch", port, env_vars)
    }

    /// `properties` are additional lines for the broker's `server.properties`.
    pub fn start_kafka(properties: &str) -> Self {
        let [port, controller_port] = find_free_ports();
        let env_vars = vec![
            ("MILLRACE_KAFKA_PORT", port.to_string()),
            ("MILLRACE_KAFKA_CONTROLLER_PORT", controller_port.to_string()),
            ("MILLRACE_KAFKA_HEAP", "384m".to_owned()),
            ("MILLRACE_KAFKA_PROPERTIES", properties.to_owned()),
        ];
        Self::start("kafka", port, env_vars)
    }

    fn start(name: &'static str, port: u16, env_vars: Vec<(&'static str, String)>) -> Self {
        let service = Self { name, directory: tempfile::tempdir().unwrap(), port, env_vars };
        service.run_services_script("start");
        service
    }

    pub fn run_services_script(&self, action: &str) {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/services"));
        command
            .args([action, self.name])
            .env("MILLRACE_SERVICES_DIR", self.directory.path())
            .envs(self.env_vars.clone());
        let result = run_to_completion(&mut command, "");
        assert!(result.exit_code == 0 || std::thread::panicking(), "{result:?}");
    }
}

impl Drop for DedicatedService {
    fn drop(&mut self) {
        self.run_services_script("stop");
    }
}
