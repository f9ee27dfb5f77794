//! Which release of Nova a cloud runs.

use crate::model::Versions;

pub const OLDEST_RELEASE: u32 = 26;

/// The service version of each release from the oldest on.
const SERVICE_VERSIONS: [u32; 9] = [64, 66, 66, 67, 67, 68, 70, 72, 74];

/// Releases 29 and 30 have one service version and one schema, but only the Placement of 30 and later has this.
pub const TRAIT_OF_RELEASE_30: &str = "COMPUTE_SECURITY_TPM_TIS";

/// The service versions in one database or several, and the other signs of which release a cloud runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ServiceVersions {
    /// Among the conductors that are up. The rows of retired ones linger with old versions.
    oldest_live_conductor: Option<u32>,
    newest_conductor: Option<u32>,
    oldest_compute: Option<u32>,
    /// Whether the schema is that of release 28 or later.
    pub has_compute_ids: bool,
    /// Whether Placement is known to lack [`TRAIT_OF_RELEASE_30`].
    pub has_older_traits: bool,
}

fn lower(one: Option<u32>, other: Option<u32>) -> Option<u32> {
    one.into_iter().chain(other).min()
}

impl ServiceVersions {
    pub fn count_conductor(&mut self, version: u32, up: bool) {
        self.newest_conductor = self.newest_conductor.max(Some(version));
        self.oldest_live_conductor = lower(self.oldest_live_conductor, up.then_some(version));
    }

    pub fn count_compute(&mut self, version: u32) {
        self.oldest_compute = lower(self.oldest_compute, Some(version));
    }

    pub fn with_schema_of(self, other: Self) -> Self {
        Self { has_compute_ids: other.has_compute_ids, ..self }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            oldest_live_conductor: lower(self.oldest_live_conductor, other.oldest_live_conductor),
            newest_conductor: self.newest_conductor.max(other.newest_conductor),
            oldest_compute: lower(self.oldest_compute, other.oldest_compute),
            has_compute_ids: self.has_compute_ids || other.has_compute_ids,
            has_older_traits: self.has_older_traits || other.has_older_traits,
        }
    }

    pub fn resolve(self, configured_release: Option<u32>) -> Versions {
        let version = self.oldest_live_conductor.or(self.newest_conductor).or(self.oldest_compute);
        let release = version.map_or(Versions::NEWEST_RELEASE, |version| {
            let reached = SERVICE_VERSIONS.iter().filter(|&&known| known <= version).count() as u32;
            match OLDEST_RELEASE + reached.saturating_sub(1) {
                28 if !self.has_compute_ids => 27,
                30 if self.has_older_traits => 29,
                release => release,
            }
        });
        Versions { release: configured_release.unwrap_or(release), oldest_compute: self.oldest_compute.unwrap_or(0) }
    }
}

/// What a Python service of this release writes in its row.
pub fn service_version(release: u32) -> u32 {
    SERVICE_VERSIONS[(release.saturating_sub(OLDEST_RELEASE) as usize).min(SERVICE_VERSIONS.len() - 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn release(conductors: &[(u32, bool)], computes: &[u32], has_compute_ids: bool) -> u32 {
        let mut versions = ServiceVersions { has_compute_ids, ..ServiceVersions::default() };
        conductors.iter().for_each(|&(version, up)| versions.count_conductor(version, up));
        computes.iter().for_each(|&version| versions.count_compute(version));
        ServiceVersions::default().join(versions).resolve(None).release
    }

    #[test]
    fn live_conductors_decide_then_any_conductor_then_the_oldest_compute() {
        assert_eq!(release(&[(64, false), (72, true), (74, true)], &[70], true), 33);
        assert_eq!(release(&[(64, false), (72, false)], &[70], true), 33);
        assert_eq!(release(&[], &[74, 70], true), 32);
        assert_eq!(release(&[], &[], true), 34);
        assert_eq!((release(&[], &[66], false), release(&[], &[66], true)), (27, 28));
    }

    #[test]
    fn placements_traits_tell_29_from_30_and_nothing_else() {
        let release = |version, has_older_traits| {
            let mut versions =
                ServiceVersions { has_older_traits, has_compute_ids: true, ..ServiceVersions::default() };
            versions.count_conductor(version, true);
            ServiceVersions::default().join(versions).resolve(None).release
        };
        assert_eq!([release(67, true), release(67, false), release(66, true), release(68, true)], [29, 30, 28, 31]);
    }

    #[test]
    fn our_row_never_claims_a_version_above_the_clouds() {
        for version in 64..100 {
            assert!(service_version(release(&[(version, true)], &[], true)) <= version, "{version}");
        }
    }
}
