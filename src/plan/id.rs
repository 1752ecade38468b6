//! Typed indices of a plan's ingresses, operations and egresses. They are valid only for the plan they came from.

use std::ops::Index;

use serde::{Deserialize, Serialize};

use super::{Egress, Ingress, Operation, Plan};

macro_rules! define_id {
    ($id:ident, $component:ident, $field:ident, $list_ids:ident) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $id(usize);

        impl $id {
            #[inline]
            pub fn new(index: usize) -> Self {
                Self(index)
            }

            #[inline]
            pub fn index(self) -> usize {
                self.0
            }
        }

        impl Index<$id> for Plan {
            type Output = $component;

            #[inline]
            fn index(&self, id: $id) -> &$component {
                &self.$field[id.0]
            }
        }

        impl Plan {
            #[inline]
            pub fn $list_ids(&self) -> impl Iterator<Item = $id> + Clone + use<> {
                (0..self.$field.len()).map($id)
            }
        }
    };
}

define_id!(IngressId, Ingress, ingresses, ingress_ids);
define_id!(OperationId, Operation, operations, operation_ids);
define_id!(EgressId, Egress, egresses, egress_ids);
