use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::TopicPartition;
use crate::registry::{RecordCoordinates, TopicOffsets};

fn build_import(digest: &str) -> RegistryCommand {
    RegistryCommand::Import { archive: AppArchive { digest: digest.into(), size_bytes: 1, chunk_digests: vec![] } }
}

fn build_deploy(version: u32) -> RegistryCommand {
    RegistryCommand::Deploy(DeployCommand { version, ..DeployCommand::default() })
}

fn build_cancel(epoch: u64, partition: i32, offset: i64) -> RegistryCommand {
    let coordinates = RecordCoordinates { partition: TopicPartition::new("in", partition), offset };
    RegistryCommand::Cancel {
        epoch: Some(epoch),
        cause: Cancellation { message: "bad".into(), detail: None, failed_record: Some(coordinates) },
    }
}

fn try_apply(app: Option<App>, command: RegistryCommand) -> Option<App> {
    match command.check("a", app.as_ref()) {
        Ok(true) => command.apply("a", app, Timestamp::UNIX_EPOCH),
        _ => app,
    }
}

fn deploy_and_apply(commands: impl IntoIterator<Item = RegistryCommand>) -> App {
    let start = [RegistryCommand::Create { id: "1".into() }, build_import("x"), build_deploy(1)];
    start.into_iter().chain(commands).fold(None, try_apply).unwrap()
}

#[test]
fn validates_app_names() {
    for valid in ["orders", "dba/bai-odm", "A_1.b-c", "_x", &"n".repeat(128)] {
        assert_eq!(validate_app_name(valid), Ok(()));
    }
    for invalid in ["", "/a", "a/", "a//b", "..", "a/../b", "-a", "a b", "é", "a\n", &"n".repeat(129)] {
        assert_eq!(validate_app_name(invalid), Err(CommandRejection::InvalidName(invalid.into())));
    }
}

#[test]
fn cancel_from_earlier_epoch_is_ignored() {
    let app = deploy_and_apply([build_import("y"), build_deploy(2), build_cancel(1, 0, 7)]);
    assert_eq!((app.epoch, app.deployment.unwrap().cancellation), (2, None));
}

#[test]
fn version_history_omits_versions_that_were_rolled_back_or_never_deployed() {
    let cases: [(&[u32], &[u32]); 6] = [
        (&[1], &[1]),
        (&[2, 3, 3], &[1, 2, 3]),
        (&[3], &[1, 3]),
        (&[2, 1, 3], &[1, 3]),
        (&[2, 3, 1], &[1]),
        (&[3, 2], &[1, 2]),
    ];
    for (later_deploys, expected) in cases {
        let deploys = later_deploys.iter().map(|&version| build_deploy(version));
        let app = deploy_and_apply(["y", "z"].map(build_import).into_iter().chain(deploys));
        assert_eq!(app.version_history, expected, "{later_deploys:?}");
    }
}

#[test]
fn only_first_deploy_sets_initial_offsets() {
    let build_deploy_from = |offset| {
        let start = TopicOffsets { topic_id: String::new(), offsets: vec![Some(offset)], is_forward_only: false };
        let mut deploy = DeployCommand::default();
        (deploy.version, deploy.bounds.sources) = (1, ["in".into()].into());
        deploy.bounds.start_offsets.insert("in".into(), start);
        RegistryCommand::Deploy(deploy)
    };
    let app = deploy_and_apply([build_deploy_from(5), build_deploy_from(9)]);
    let (epoch, start) = &app.start_offsets["in"];
    assert_eq!((app.epoch, *epoch, start.get_offset(0)), (3, 2, Some(5)));
}

#[test]
fn import_creates_version_only_if_files_differ_from_latest() {
    let app = deploy_and_apply([build_import("x"), build_import("y"), build_import("x")]);
    let digests: Vec<_> = app.versions.iter().map(|version| (version.number, &*version.archive.digest)).collect();
    assert_eq!(digests, [(1, "x"), (2, "y"), (3, "x")]);
}

#[test]
fn each_partition_keeps_its_last_skip() {
    let build_resume = || RegistryCommand::Resume { skip_failed: true };
    let app = deploy_and_apply([
        build_cancel(1, 0, 7),
        build_resume(),
        build_cancel(2, 1, 3),
        build_resume(),
        build_cancel(3, 0, 9),
        build_resume(),
    ]);
    let skips = app.deployment.unwrap().skipped_records;
    let skips: Vec<_> = skips.iter().map(|record| (record.partition.index, record.offset)).collect();
    assert_eq!(skips, [(1, 3), (0, 9)]);
}

fn any_command() -> impl Strategy<Value = RegistryCommand> {
    prop_oneof![
        Just(RegistryCommand::Create { id: "2".into() }),
        "[xy]".prop_map(|digest| build_import(&digest)),
        (0..4u32).prop_map(build_deploy),
        Just(RegistryCommand::Undeploy),
        (0..4u64).prop_map(|epoch| build_cancel(epoch, 0, 0)),
        (0..4u64).prop_map(|epoch| RegistryCommand::Finish { epoch }),
        any::<bool>().prop_map(|skip_failed| RegistryCommand::Resume { skip_failed }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_job_starts_only_under_a_new_epoch(commands in prop::collection::vec(any_command(), 0..30)) {
        let get_running_version = |app: &App| app.deployment.as_ref().filter(|deployment| deployment.cancellation.is_none()).map(|deployment| deployment.version);
        let mut before = deploy_and_apply([]);
        for command in commands {
            let after = try_apply(Some(before.clone()), command).expect("only a delete removes an app");
            prop_assert_eq!(&after.id, "1");
            prop_assert!(after.epoch >= before.epoch && after.versions.starts_with(&before.versions));
            if let Some(version) = get_running_version(&after) {
                prop_assert!(after.get_version(version).is_ok());
                prop_assert!(after.epoch > before.epoch || get_running_version(&before) == Some(version));
            }
            before = after;
        }
    }
}
