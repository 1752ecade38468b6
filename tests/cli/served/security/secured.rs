//! Access to the secured broker of `scripts/services`, where `User:millrace` has only the ACLs that a
//! test grants.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use serde_json::json;

use crate::served::support::kafka::TestKafkaAdmin;
use crate::served::support::*;

pub type Properties = BTreeMap<String, String>;

pub fn get_file_path(name: &str) -> PathBuf {
    let directory = std::env::var_os("MILLRACE_TEST_SECURED_KAFKA");
    PathBuf::from(directory.expect("run `scripts/services start secured-kafka`")).join(name)
}

pub fn read_file(name: &str) -> String {
    std::fs::read_to_string(get_file_path(name)).unwrap().trim().to_owned()
}

/// Returns the client properties for `listener`: `admin`, `tls`, `mtls`, `plain`, `scram` or `oauth`
/// (which also needs a token).
pub fn read_properties(listener: &str) -> Properties {
    let text = read_file(&format!("{listener}.properties"));
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn read_listener_address(listener: &str) -> String {
    read_properties(listener)["bootstrap.servers"].clone()
}

pub fn connect_admin(listener: &str) -> TestKafkaAdmin {
    TestKafkaAdmin::with_addresses(&read_listener_address(listener), &read_listener_address("admin"))
}

/// Allows `operation` on all resources of `resource_type` whose names start with `prefix`.
#[derive(Clone, Debug, PartialEq)]
pub struct Acl {
    pub resource_type: String,
    pub prefix: String,
    pub operation: String,
}

/// Parses the ACL table of docs/security.md for `broker`'s cluster name and the topics `@in`, `@out`
/// and `@dlq`.
pub fn parse_documented_acls(broker: &TestKafkaAdmin) -> Vec<Acl> {
    let page = include_str!("../../../../docs/security.md");
    let section = page.split("\n## ").find(|section| section.starts_with("ACLs"));
    let rows = section.unwrap().lines().filter(|line| line.starts_with('|'));
    let mut acls = Vec::new();
    for row in rows.skip(2) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let prefix = match cells[2] {
            "Prefix `<cluster>.`" => format!("{}.", broker.cluster_name),
            "Each ingress's" => broker.topic_prefix() + "in",
            "Each egress's" => broker.topic_prefix() + "out",
            "Each dead-letter queue" => broker.topic_prefix() + "dlq",
            other => panic!("the table has a new row, for {other}"),
        };
        acls.extend(cells[3].split(", ").map(|operation| Acl {
            resource_type: cells[1].into(),
            prefix: prefix.clone(),
            operation: operation.into(),
        }));
    }
    acls
}

const CREATE_ACLS: u8 = 30;
const DELETE_ACLS: u8 = 31;

pub fn grant_acls(acls: &[Acl]) {
    send_acl_request(CREATE_ACLS, acls);
}

pub fn revoke_acls(acls: &[Acl]) {
    send_acl_request(DELETE_ACLS, acls);
}

/// rdkafka has no ACL API, so this encodes the request. CreateAcls and DeleteAcls have the same layout
/// in version 1.
fn send_acl_request(api_key: u8, acls: &[Acl]) {
    let encode_string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    // The protocol's enums start at 2, after UNKNOWN and ANY.
    let encode_enum =
        |variants: &[&str], name: &str| variants.iter().position(|variant| *variant == name).unwrap() as u8 + 2;
    let (prefixed, allow) = (4, 3);
    // The request header: API key, API version 1, correlation id 0 and client id.
    let mut body = [vec![0, api_key, 0, 1, 0, 0, 0, 0], encode_string("tests")].concat();
    body.extend((acls.len() as u32).to_be_bytes());
    for acl in acls {
        body.push(encode_enum(&["Topic", "Group", "Cluster", "TransactionalId"], &acl.resource_type));
        body.extend(
            [encode_string(&acl.prefix), vec![prefixed], encode_string("User:millrace"), encode_string("*")].concat(),
        );
        let operations =
            ["All", "Read", "Write", "Create", "Delete", "Alter", "Describe", "ClusterAction", "DescribeConfigs"];
        body.extend([encode_enum(&operations, &acl.operation), allow]);
    }
    let mut stream = TcpStream::connect(read_listener_address("admin")).unwrap();
    stream.write_all(&[&(body.len() as u32).to_be_bytes(), &body[..]].concat()).unwrap();
    // Size, correlation id, throttle time, result count, and the first result's error code.
    let mut response = [0; 18];
    stream.read_exact(&mut response).unwrap();
    assert_eq!(response[16..], [0, 0], "the broker rejected {acls:?}");
}

/// Allows all operations on the resources that start with the test's cluster name.
pub fn grant_all_acls(broker: &TestKafkaAdmin) {
    grant_acls(&["Topic", "Group", "TransactionalId"].map(|resource_type| Acl {
        resource_type: resource_type.into(),
        prefix: broker.cluster_name.clone(),
        operation: "All".into(),
    }));
}

impl TestServer {
    /// Returns an unstarted server with `listener`'s client properties and trace logging.
    pub fn new_secured(listener: &str) -> Self {
        let mut server = Self::with_broker(connect_admin(listener));
        server.log_level = Some("trace");
        server.write_properties(&read_properties(listener));
        server
    }

    pub fn write_properties(&self, properties: &Properties) {
        let lines = properties.iter().map(|(key, value)| format!("{key}={value}\n"));
        self.write_file("client.properties", String::from_iter(lines));
    }

    pub fn start_secured(&mut self) {
        self.start_with_flags(json!({}), "--kafka-config=client.properties");
    }

    /// Starts the server without waiting until it is ready.
    pub fn spawn_secured(&mut self) {
        let cluster = self.broker().unwrap().cluster_name.clone();
        self.spawn_server(&format!("--kafka-config=client.properties --cluster={cluster}"));
    }

    /// Waits until `env info` prints `expected_error`, and returns its stderr.
    #[track_caller]
    pub fn wait_for_connection_error(&self, expected_error: &str) -> String {
        wait_until(expected_error, || {
            Some(self.run_command("env info").stderr).filter(|stderr| stderr.contains(expected_error))
        })
    }
}
