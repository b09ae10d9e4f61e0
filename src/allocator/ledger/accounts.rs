//! Keeps the accounts, and takes an id back once nothing refers to it.
//!
//! The lowest vacant id is given out first: low ids pack into the narrowest records, and leave
//! whole chunks to be unmapped.

use std::iter;
use std::ops::{Index, IndexMut};

use super::account::{Account, Name, Rules};
use crate::allocator::map::AccountId;
use crate::allocator::thread::Lanes;
use crate::os::debug_assert_nounwind;
use crate::os::pages::{PageVec, Pages};

const CHUNK_LEN: usize = 64;

pub struct Accounts {
    pub(super) lanes: &'static Lanes,
    pub recalls: u64,
    root: Account,
    /// The first place of the first chunk is id 1.
    chunks: PageVec<Chunk>,
    /// No earlier chunk has a vacancy.
    first_with_vacancy: usize,
    /// Saves mapping and unmapping a chunk for each of a series of scopes.
    spare: Chunk,
}

struct Chunk {
    /// The places beyond its length are vacant too.
    places: PageVec<Option<Account>>,
    occupied: usize,
}

impl Chunk {
    const UNMAPPED: Self = Self {
        places: PageVec::new_in(Pages),
        occupied: 0,
    };

    fn insert(&mut self, account: Account) -> Option<usize> {
        let places = &mut self.places;
        let place = places.iter().position(Option::is_none).or_else(|| {
            places.try_reserve_exact(CHUNK_LEN - places.len()).ok()?;
            places.push(None);
            Some(places.len() - 1)
        })?;
        places[place] = Some(account);
        self.occupied += 1;
        Some(place)
    }
}

/// The chunk and the place in it.
#[inline]
fn position(id: AccountId) -> Option<(usize, usize)> {
    let index = id.0.checked_sub(1)? as usize;
    Some((index / CHUNK_LEN, index % CHUNK_LEN))
}

impl Accounts {
    pub const fn new(lanes: &'static Lanes) -> Self {
        Self {
            lanes,
            recalls: 0,
            root: Account::root(),
            chunks: PageVec::new_in(Pages),
            first_with_vacancy: 0,
            spare: Chunk::UNMAPPED,
        }
    }

    /// A new account with one reference, unless there is no memory or no id for one.
    pub fn open(&mut self, name: Name, parent: AccountId, mut rules: Rules) -> Option<AccountId> {
        rules.traces_sites |= self[parent].rules.traces_sites && !rules.excused;

        let mut account = Account::new(name, parent, rules);
        account.has_rules |= self[parent].has_rules;

        let later = self.chunks[self.first_with_vacancy..].iter();
        self.first_with_vacancy += later
            .take_while(|chunk| chunk.occupied == CHUNK_LEN)
            .count();
        let index = self.first_with_vacancy;
        let last_id = u32::try_from((index + 1) * CHUNK_LEN).ok()?;
        if index == self.chunks.len() {
            self.chunks.try_reserve(1).ok()?;
            self.chunks.push(Chunk::UNMAPPED);
        }
        let chunk = &mut self.chunks[index];
        if chunk.occupied == 0 {
            std::mem::swap(chunk, &mut self.spare);
        }
        let place = chunk.insert(account)?;
        self.retain(parent);
        Some(AccountId(last_id - (CHUNK_LEN - 1 - place) as u32))
    }

    pub fn retain(&mut self, id: AccountId) {
        self[id].references += 1;
    }

    pub fn release(&mut self, id: AccountId) {
        debug_assert_nounwind!(self[id].references > 0);
        self[id].references -= 1;
        self.close_if_unused(id);
    }

    /// Its ancestors may go with it.
    pub fn close_if_unused(&mut self, mut id: AccountId) {
        while let Some((index, place)) = position(id)
            && self[id].is_unused()
        {
            debug_assert_nounwind!(self[id].lent == 0 && self[id].off_heap == 0);
            id = self[id].parent;
            debug_assert_nounwind!(self[id].references > 0);
            self[id].references -= 1;
            self.first_with_vacancy = self.first_with_vacancy.min(index);
            let chunk = &mut self.chunks[index];
            chunk.places[place] = None;
            chunk.occupied -= 1;
            if chunk.occupied == 0 {
                self.spare = std::mem::replace(chunk, Chunk::UNMAPPED);
            }
        }
    }

    /// `id`, then its ancestors, and last the root.
    pub fn lineage(&self, id: AccountId) -> impl Iterator<Item = (AccountId, &Account)> {
        let ids = iter::successors(Some(id), |&id| self.parent(id));
        ids.map(|id| (id, &self[id]))
    }

    pub fn parent(&self, id: AccountId) -> Option<AccountId> {
        (id != AccountId::ROOT).then(|| self[id].parent)
    }

    /// Changes `id` and each of its ancestors.
    pub fn update(&mut self, id: AccountId, mut change: impl FnMut(&mut Account)) {
        let mut next = Some(id);
        while let Some(id) = next {
            let account = &mut self[id];
            change(account);
            next = (id != AccountId::ROOT).then_some(account.parent);
        }
    }

    pub fn is_within(&self, id: AccountId, ancestor: AccountId) -> bool {
        self.lineage(id).any(|(id, _)| id == ancestor)
    }

    /// The accounts that a block of `id` would be a leak of.
    pub fn leak_owners(&self, id: AccountId) -> impl Iterator<Item = AccountId> {
        let lineage = self.lineage(id);
        lineage.map_while(|(id, account)| (!account.rules.excused).then_some(id))
    }

    /// In the child of a `fork`, drops the grants of the threads that were left behind.
    pub fn forget_pending(&mut self) {
        if std::mem::take(&mut self.root.pending) != 0 {
            let places = self.chunks.iter_mut().flat_map(|chunk| &mut chunk.places);
            places.flatten().for_each(|scope| scope.pending = 0);
        }
    }

    /// Every account but the root.
    pub fn scopes(&self) -> impl Iterator<Item = &Account> {
        self.chunks
            .iter()
            .flat_map(|chunk| chunk.places.iter().flatten())
    }

    #[inline]
    fn scope(&self, id: AccountId) -> Option<&Account> {
        let (index, place) = position(id)?;
        self.chunks.get(index)?.places.get(place)?.as_ref()
    }
}

/// An id that is not in use reads as the root. Only a race of two frees of one block, or a fork in
/// the middle of another thread's request, leaves a record with one.
impl Index<AccountId> for Accounts {
    type Output = Account;

    #[inline]
    fn index(&self, id: AccountId) -> &Account {
        self.scope(id).unwrap_or(&self.root)
    }
}

impl IndexMut<AccountId> for Accounts {
    #[inline]
    fn index_mut(&mut self, id: AccountId) -> &mut Account {
        let scope = position(id)
            .and_then(|(index, place)| self.chunks.get_mut(index)?.places.get_mut(place)?.as_mut());
        scope.unwrap_or(&mut self.root)
    }
}
