//! A size-limited projection builder. Unbounded, a path such as `.[][][]…` would grow exponentially.

use jslt::json::Projection;

/// A projection with more nodes is widened to the full projection.
const MAX_NODES: usize = 2000;

#[derive(Clone, Debug)]
pub struct BoundedProjection {
    projection: Projection,
    /// An upper bound on the number of nodes in `projection`.
    node_count: usize,
}

impl BoundedProjection {
    fn new(node_count: usize, build: impl FnOnce() -> Projection) -> Self {
        let projection = if node_count > MAX_NODES { Projection::full() } else { build() };
        Self { node_count: if projection.is_full() { 1 } else { node_count }, projection }
    }

    pub fn empty() -> Self {
        Self::new(0, Projection::empty)
    }

    pub fn full() -> Self {
        Self::new(1, Projection::full)
    }

    pub fn key(name: &str, inner: Self) -> Self {
        Self::new(inner.node_count + 1, || Projection::key(name, inner.projection))
    }

    pub fn elements(inner: Self) -> Self {
        Self::new(inner.node_count + 1, || Projection::elements(inner.projection))
    }

    pub fn children(inner: Self) -> Self {
        Self::new(2 * inner.node_count + 2, || Projection::children(inner.projection))
    }

    pub fn union(mut self, other: &Self) -> Self {
        Self::new(self.node_count + other.node_count, || {
            self.projection.merge(&other.projection);
            self.projection
        })
    }

    pub fn get_member(&self, name: &str) -> Self {
        self.wrap_child(self.projection.get_member(name))
    }

    pub fn get_elements(&self) -> Self {
        self.wrap_child(self.projection.get_elements())
    }

    fn wrap_child(&self, child: Option<&Projection>) -> Self {
        child.map_or_else(Self::empty, |child| Self::new(self.node_count, || child.clone()))
    }
}

impl From<BoundedProjection> for Projection {
    fn from(projection: BoundedProjection) -> Self {
        projection.projection
    }
}
