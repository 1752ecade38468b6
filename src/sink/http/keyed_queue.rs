//! A queue that releases one item per key at a time, in insertion order.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

pub struct KeyedQueue<T> {
    ready: VecDeque<T>,
    /// For each key with a ready or taken item, the items queued after it.
    blocked: HashMap<u64, VecDeque<T>>,
}

impl<T> KeyedQueue<T> {
    pub fn new() -> Self {
        Self { ready: VecDeque::new(), blocked: HashMap::new() }
    }

    pub fn add(&mut self, key: Option<u64>, item: T) {
        match key.map(|key| self.blocked.entry(key)) {
            Some(Entry::Occupied(queue)) => return queue.into_mut().push_back(item),
            Some(Entry::Vacant(entry)) => _ = entry.insert(VecDeque::new()),
            None => {}
        }
        self.ready.push_back(item);
    }

    pub fn take(&mut self) -> Option<T> {
        self.ready.pop_front()
    }

    /// Requeues a taken item behind those of other keys. It remains the first item of its own key.
    pub fn requeue(&mut self, item: T) {
        self.ready.push_back(item);
    }

    /// Releases the key's next item at the front of the queue, because commits wait for the oldest item.
    pub fn finish(&mut self, key: Option<u64>) {
        if let Some(Entry::Occupied(mut queue)) = key.map(|key| self.blocked.entry(key)) {
            match queue.get_mut().pop_front() {
                Some(next) => self.ready.push_front(next),
                None => _ = queue.remove(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requeueing_preserves_order_per_key() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut taken, mut finished) = (KeyedQueue::new(), Vec::new(), Vec::new());
            let mut numbers = 0..200;
            while finished.len() < 200 {
                if let Some(number) = numbers.next() {
                    let key = random.u64(..6).checked_sub(1);
                    queue.add(key, (key, number));
                }
                taken.extend(queue.take());
                if random.bool() && !taken.is_empty() {
                    let item = taken.swap_remove(random.usize(..taken.len()));
                    if random.bool() {
                        queue.requeue(item);
                    } else {
                        queue.finish(item.0);
                        finished.push(item);
                    }
                }
            }
            for key in 0..5 {
                assert!(finished.iter().filter(|item| item.0 == Some(key)).is_sorted());
            }
            assert!(queue.blocked.is_empty());
        }
    }
}
