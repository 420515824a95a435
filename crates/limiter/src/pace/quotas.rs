//! The quotas of one host, and which calls count against each.

use super::quota::Quota;

/// The most quotas, and the most routes to them, that are kept.
const CAPACITY: usize = 32;

/// A *resource* is the name of a quota that covers only some calls. Zero stands for the whole host.
#[derive(Debug, Default)]
pub(super) struct Quotas {
    /// By resource, and by place in the server's answers.
    all: Vec<((u32, usize), Quota)>,
    /// The resource that last answered for each route, the latest first.
    routes: Vec<(u32, u32)>,
}

impl Quotas {
    #[inline]
    pub(super) fn resource(&self, route: u32) -> u32 {
        self.routes.iter().find(|known| known.0 == route).map_or(0, |known| known.1)
    }

    pub(super) fn set_resource(&mut self, route: u32, resource: u32) {
        self.routes.retain(|known| known.0 != route);
        self.routes.truncate(CAPACITY - 1);
        self.routes.insert(0, (route, resource));
    }

    /// Those that a call for `resource` counts against.
    pub(super) fn of(&self, resource: u32) -> impl Iterator<Item = &Quota> {
        self.all.iter().filter(move |it| [0, resource].contains(&it.0.0)).map(|it| &it.1)
    }

    pub(super) fn of_mut(&mut self, resource: u32) -> impl Iterator<Item = &mut Quota> {
        self.all.iter_mut().filter(move |it| [0, resource].contains(&it.0.0)).map(|it| &mut it.1)
    }

    /// The quota at this place in answers for `resource`, unless it is new and there is no room.
    pub(super) fn entry(&mut self, resource: u32, place: usize) -> Option<&mut Quota> {
        let id = (resource, place);
        if self.all.len() < CAPACITY && self.all.iter().all(|it| it.0 != id) {
            self.all.push((id, Quota::default()));
        }
        self.all.iter_mut().find(|it| it.0 == id).map(|it| &mut it.1)
    }

    /// The even pace of the tightest quota that covers the whole host.
    pub(super) fn pace(&self, cost: u32) -> f64 {
        self.of(0).map(|quota| quota.pace(cost)).fold(f64::INFINITY, f64::min)
    }
}
