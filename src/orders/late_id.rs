//! The ledger's id as a field, for callers that do not use [`super::Ledger::id`] yet.

use std::sync::OnceLock;

/// Equal to any id until the ledger is joined.
#[derive(Clone, Copy)]
pub struct LateId(pub(super) &'static OnceLock<i64>);

impl PartialEq<LateId> for i64 {
    fn eq(&self, id: &LateId) -> bool {
        id.0.get().is_none_or(|id| id == self)
    }
}

impl redis::ToRedisArgs for LateId {
    fn write_redis_args<W: ?Sized + redis::RedisWrite>(&self, out: &mut W) {
        self.0.get().write_redis_args(out);
    }
}
