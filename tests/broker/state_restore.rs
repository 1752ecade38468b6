//! The restore of state stores from a changelog. It uses the embedded broker, whose fetch order is deterministic.

use std::sync::Arc;

use millrace::model::Record;
use millrace::state::StateManager;

use crate::support::*;

#[test]
fn revoking_a_restored_partition_does_not_interrupt_other_restores() {
    let fixture = BrokerFixture::embedded();
    let changelog = fixture.create_topic("changelog", 2);
    let produce_changes = |partition, value, count| {
        let change = Record { key: Some(b"key"), ..build_record(value) };
        produce_records(&*fixture.broker, &changelog, partition, &vec![change; count]);
    };
    produce_changes(0, "only", 1);
    produce_changes(1, "earlier", 100_000);
    produce_changes(1, "last", 1);
    let directory = tempfile::tempdir().unwrap();
    let (broker, path) = (fixture.broker.clone(), directory.path().into());
    let mut manager = StateManager::new(broker, changelog.clone(), path, Arc::new(|_, _| None));
    manager.assign_partition(0).unwrap();
    manager.assign_partition(1).unwrap();
    while manager.store_mut(1).offset() < 50_000 {
        manager.restore_batch().unwrap();
    }
    assert_eq!((manager.store_mut(0).offset(), manager.is_restoring()), (1, true));

    manager.revoke_partition(0).unwrap();
    produce_changes(0, "written by the new owner", 1);
    while manager.is_restoring() {
        manager.restore_batch().unwrap();
    }
    assert_eq!(manager.store_mut(1).get(b"key").unwrap(), Some(&b"last"[..]));
}
