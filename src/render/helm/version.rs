//! The version that templates see under `helm.versionSuffix`.

use super::workspace::ROOT;
use crate::model::{SyncError, yaml};
use crate::render::copy::Copy;
use crate::render::layout::CHART_FILE;
use crate::render::scratch::Scratch;
use crate::render::{Options, paths};

const DIGITS: usize = 12;

/// `version` with the suffix, or `None` if it stays as it is. `pin` may end in the chart's digest.
///
/// A render with no cluster adds none: it is compared with other renders, in which every commit would show.
pub fn suffixed(options: &Options, version: &str, pin: Option<&str>) -> Option<String> {
    let suffix = options.cluster().and(options.helm.as_ref()?.version_suffix.as_ref())?;
    let words = suffix.split('.').filter_map(|word| match word {
        "digest" => pin?.rsplit_once("sha256:")?.1.get(..DIGITS),
        "commit" => options.commit.as_ref()?.get(..DIGITS),
        word => Some(word),
    });
    let suffix = words.collect::<Vec<_>>().join(".");
    (!suffix.is_empty()).then(|| format!("{}+{suffix}", bare(version)))
}

/// A version as Flux writes it before a suffix: with three numbers, and without a `v` or an earlier suffix.
pub fn bare(version: &str) -> String {
    let version = version.trim_start_matches('v').split('+').next().unwrap_or_default();
    let (numbers, rest) = version.split_at(version.find('-').unwrap_or(version.len()));
    format!("{numbers}{}{rest}", ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count())))
}

/// Writes the chart's `Chart.yaml` again, with this version.
pub fn write(scratch: &Scratch, copy: &Copy, version: &str) -> Result<(), SyncError> {
    let place = paths::join(ROOT, CHART_FILE);
    let about = copy.files.get(&place).and_then(|file| yaml::values(file.content()).ok()?.into_iter().next());
    // Helm says what is wrong with any other.
    let Some((_, mut about)) = about.filter(|(_, about)| about.is_object()) else { return Ok(()) };
    about["version"] = version.into();
    scratch.write(&place, yaml::to_yaml(&about).as_bytes()).map(drop)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_version_is_completed_and_loses_its_v_and_its_suffix() {
        assert_eq!(["v1.2.3", "1", "1.2-rc.1+old"].map(super::bare), ["1.2.3", "1.0.0", "1.2.0-rc.1"]);
    }
}
