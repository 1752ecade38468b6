use std::collections::BTreeMap;

use super::*;

type ReferenceMap = BTreeMap<Vec<u8>, Vec<u8>>;

/// A value's first byte is its deadline.
fn open_store(path: &Path, changelog_id: &str, end_offset: i64, now_ms: i64) -> StateStore {
    let extract_deadline = Arc::new(|_: &[u8], value: &[u8]| Some(value[0].into()));
    let mut store = StateStore::open(path, changelog_id, end_offset, extract_deadline, now_ms).unwrap();
    while !store.load_pages(3).unwrap() {}
    store
}

fn read_all(store: &StateStore) -> ReferenceMap {
    let mut entries = ReferenceMap::new();
    let add = |key: &[u8], value: &[u8]| {
        assert!(entries.insert(key.into(), value.into()).is_none());
        Ok::<(), JobError>(())
    };
    store.for_each(add).unwrap();
    entries
}

#[test]
fn store_matches_map_model_with_timers() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("0.sqlite");
    let mut random = fastrand::Rng::with_seed(6);
    let mut store = open_store(&path, "id", 0, 0);
    let (mut committed, mut staged) = (ReferenceMap::new(), ReferenceMap::new());
    for _ in 0..20_000 {
        let key = vec![random.u8(..100)];
        match random.u8(..100) {
            0..60 => {
                let size = if random.u8(..50) == 0 { 5000 } else { random.usize(1..200) };
                let value = vec![random.u8(..); size];
                store.stage_change(&key, Some(&value));
                staged.insert(key.clone(), value);
            }
            60..70 => {
                store.stage_change(&key, None);
                staged.remove(&key);
            }
            70..85 => {
                store.commit().unwrap();
                committed.clone_from(&staged);
            }
            85..90 => {
                store.roll_back();
                staged.clone_from(&committed);
            }
            90..95 => store.save().unwrap(),
            95..99 => {
                let (watermark, max_fired) = (random.u8(..100), random.usize(..40));
                let is_expired = |value: &[u8]| value[0] <= watermark;
                let mut fired = 0;
                while fired < max_fired
                    && let Some(keys) = store.poll_expired_keys(watermark.into()).unwrap()
                {
                    let Some(key) = keys.pop() else { continue };
                    store.stage_change(&key, None);
                    staged.remove(&*key);
                    fired += 1;
                }
                let mut remaining = staged.iter().filter(|(key, _)| !store.staged_changes.contains_key(&key[..]));
                assert!(fired == max_fired || !remaining.any(|(_, value)| is_expired(value)));
            }
            _ => {
                store.save().unwrap();
                drop(store);
                store = open_store(&path, "id", 0, 0);
                staged.clone_from(&committed);
                assert_eq!(read_all(&store), committed);
            }
        }
        assert_eq!(store.get(&key).unwrap(), staged.get(&key).map(Vec::as_slice));
    }
    assert!(store.pages.metadata.size_bytes < 200_000, "compaction removes obsolete entries");
}

#[test]
fn stale_or_corrupt_file_is_recreated() {
    let after_tombstone_retention = Retention::TOMBSTONE_RETENTION_MS;
    for (changelog_id, end_offset, now_ms, is_corrupt, is_kept) in [
        ("id", 5, 1000, false, true),
        ("another", 5, 0, false, false),
        ("id", 4, 0, false, false),
        ("id", 5, after_tombstone_retention, false, false),
        ("id", 5, 0, true, false),
    ] {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("0.sqlite");
        let mut store = open_store(&path, "id", 0, 0);
        store.apply_change(b"key", Some(b"value")).unwrap();
        store.checkpoint(5, 0).unwrap();
        drop(store);
        if is_corrupt {
            std::fs::write(&path, [7; 9000]).unwrap();
        }
        let store = open_store(&path, changelog_id, end_offset, now_ms);
        let expected = if is_kept { (5, 1) } else { (0, 0) };
        assert_eq!((store.offset(), read_all(&store).len()), expected);
    }
}
