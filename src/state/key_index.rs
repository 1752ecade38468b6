//! An in-memory index from key digest to the address of the latest entry. It takes 16 bytes per key.

use hashbrown::HashTable;
use siphasher::sip128::SipHasher13;

/// A page number and an offset within the page, in 48 bits.
pub type EntryAddress = u64;

const ADDRESS_BITS: u32 = 48;
const DIGEST_SHIFT: u32 = ADDRESS_BITS + 8;

/// From high to low: the key digest (72 bits), log2 of the entry size (8 bits), the address (48 bits).
#[derive(Clone, Copy)]
struct KeySlot(u128);

impl KeySlot {
    fn hash(self) -> u64 {
        (self.0 >> 64) as u64
    }

    fn has_same_key(self, other: Self) -> bool {
        self.0 >> DIGEST_SHIFT == other.0 >> DIGEST_SHIFT
    }

    fn size(self) -> u64 {
        1 << (self.0 >> ADDRESS_BITS) as u8
    }

    fn address(self) -> EntryAddress {
        self.0 as u64 & ((1 << ADDRESS_BITS) - 1)
    }
}

pub struct KeyIndex {
    slots: HashTable<KeySlot>,
    /// Randomly keyed, so that crafted keys cannot cause digest collisions.
    hasher: SipHasher13,
    size: u64,
}

impl KeyIndex {
    pub fn with_capacity(key_count: usize) -> Self {
        Self {
            slots: HashTable::with_capacity(key_count),
            hasher: SipHasher13::new_with_key(uuid::Uuid::new_v4().as_bytes()),
            size: 0,
        }
    }

    pub fn key_count(&self) -> usize {
        self.slots.len()
    }

    /// The total size of the live entries in bytes, each rounded up to a power of two.
    pub fn size(&self) -> u64 {
        self.size
    }

    #[inline]
    fn hash_key(&self, key: &[u8]) -> KeySlot {
        KeySlot(self.hasher.hash(key).as_u128() >> DIGEST_SHIFT << DIGEST_SHIFT)
    }

    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<EntryAddress> {
        let digest = self.hash_key(key);
        let slot = self.slots.find(digest.hash(), |slot| slot.has_same_key(digest));
        slot.map(|slot| slot.address())
    }

    #[inline]
    pub fn set(&mut self, key: &[u8], address: EntryAddress, size: usize) {
        let size_exponent = u128::from(size.next_power_of_two().ilog2());
        let new_slot = KeySlot(self.hash_key(key).0 | size_exponent << ADDRESS_BITS | u128::from(address));
        self.size += new_slot.size();
        match self.slots.find_mut(new_slot.hash(), |slot| slot.has_same_key(new_slot)) {
            Some(slot) => self.size -= std::mem::replace(slot, new_slot).size(),
            None => _ = self.slots.insert_unique(new_slot.hash(), new_slot, |slot| slot.hash()),
        }
    }

    /// Returns whether the key was present.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let digest = self.hash_key(key);
        let entry = self.slots.find_entry(digest.hash(), |slot| slot.has_same_key(digest));
        entry.map(|entry| self.size -= entry.remove().0.size()).is_ok()
    }

    pub fn shrink_if_sparse(&mut self) {
        if self.slots.len() < self.slots.capacity() / 4 {
            self.slots.shrink_to_fit(|slot| slot.hash());
        }
    }
}
