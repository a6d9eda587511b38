//! `render`: the manifests as they are read.

use super::flags::SourceFlags;
use super::loader::Loader;
use super::terminal::{print, safe_json};
use super::view::counted;
use super::{Context, Exit, Failure, Format, logging};
use crate::model::yaml::to_yaml;

/// Print the manifests as they are read, without marks; needs no cluster and no name
#[derive(clap::Args)]
#[command(after_help = "Examples:
  espalier render --dir deploy/prod
  espalier render --config espalier.yaml --name shop -o json")]
pub struct Args {
    #[command(flatten)]
    source: SourceFlags,
    /// Print decrypted and substituted secret values, in place of ***
    #[arg(long, help_heading = None)]
    show_secrets: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<Exit, Failure> {
    // The default release name is the one that `helm template` uses.
    let loader = Loader::new(context, args.source, Default::default(), Default::default()).offline("release-name");
    let resolver = context.resolver();
    // Print nothing until everything is rendered, since partial output could be piped into a prune.
    let mut all = Vec::new();
    for sync in loader.load_some()?.chosen {
        let (_, rendered) = resolver.render(&sync).await?;
        rendered.warnings.iter().for_each(logging::warn);
        all.push(rendered);
    }

    let is_json = context.output == Format::Json;
    let (start, between, end) = match is_json {
        true => ("{\"apiVersion\":\"v1\",\"kind\":\"List\",\"items\":[\n", ",\n", "\n]}\n"),
        false => ("", "---\n", ""),
    };
    print(start)?;
    let mut masked = 0;
    let manifests = all.iter().flat_map(|rendered| rendered.manifests.iter().map(move |it| (it, &rendered.redactor)));
    for (index, (manifest, redactor)) in manifests.enumerate() {
        let plain = manifest.value();
        let mut shown = plain.clone();
        if !args.show_secrets {
            redactor.mask_within(&mut shown);
        }
        masked += usize::from(shown != plain);
        let text = match is_json {
            true if shown == plain => safe_json(manifest.json().into()),
            true => safe_json(shown.to_string()),
            false => to_yaml(&shown),
        };
        print(&format!("{}{text}", if index == 0 { "" } else { between }))?;
    }
    print(end)?;
    if masked > 0 {
        logging::warn(format!("secret values are masked in {}; --show-secrets prints them", counted(masked, "object")));
    }
    Ok(Exit::Succeeded)
}
