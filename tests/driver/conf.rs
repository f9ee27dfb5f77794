//! Reads options, flags and transport URLs on request, for comparison with oslo.config and oslo.messaging.

use std::path::PathBuf;

use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::oslo::{Conf, ConfError, ConfSource, Kind, Name};
use crate::config::unknown::Unknown;
use crate::config::{Config, Overrides};
use crate::rpc::TransportUrl;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// A path that ends in `.d` is a `--config-dir`.
    Options {
        paths: Vec<PathBuf>,
        wanted: Vec<Wanted>,
    },
    Url(String),
    /// The text of a nova.conf, to be read as a worker reads it.
    Worker(String),
    /// The same, for the options that a worker looks for in it.
    Asked(String),
    /// A command line, with the program's name, and the options to give afterwards.
    Flags {
        arguments: Vec<String>,
        wanted: Vec<Wanted>,
    },
}

#[derive(Deserialize)]
pub struct Wanted {
    section: String,
    key: String,
    kind: Kind,
    former: Vec<(String, String)>,
}

/// `"error"` stands for any refusal.
pub fn answer(question: Question) -> Value {
    let answer = match question {
        Question::Options { paths, wanted } => {
            let source = |path: PathBuf| match path.extension() {
                Some(extension) if extension == "d" => ConfSource::Dir(path),
                _ => ConfSource::File(path),
            };
            let conf = Conf::load(&paths.into_iter().map(source).collect::<Vec<_>>(), false).ok();
            conf.map(|conf| wanted.iter().map(|wanted| read(&conf, wanted).unwrap_or("error".into())).collect())
        }
        Question::Worker(text) => Conf::parse(&text).ok().map(|conf| as_worker(&conf)),
        Question::Asked(text) => Conf::parse(&text).ok().map(|conf| {
            Config::read(&conf, Overrides::default());
            json!(conf.asked())
        }),
        Question::Flags { arguments, wanted } => {
            Some(match crate::cli::workers_conf(arguments.into_iter().map(Into::into).collect()) {
                Ok(conf) => wanted.iter().map(|wanted| read(&conf, wanted).unwrap_or("error".into())).collect(),
                Err(status) => status.into(),
            })
        }
        Question::Url(url) => TransportUrl::parse(&url).ok().map(|url| {
            let nodes = url.nodes.iter().map(|n| json!([n.host, n.port, n.user, n.password.expose_secret()]));
            json!({"nodes": nodes.collect::<Vec<_>>(), "vhost": url.vhost, "query": url.query})
        }),
    };
    answer.unwrap_or("error".into())
}

/// `result` changes with whatever takes effect, secrets aside.
fn as_worker(conf: &Conf) -> Value {
    let reading = Config::read(conf, Overrides::default());
    let texts = |errors: &[ConfError]| errors.iter().map(ToString::to_string).collect::<Vec<_>>();
    let parts = (&reading.setup, &reading.broker, &reading.server, &reading.notifier, &reading.worker, &reading.log);
    let unknown = Unknown::find(conf);
    json!({
        "errors": texts(&reading.errors),
        "warnings": texts(&reading.warnings),
        "misspelt": texts(&unknown.misspelt),
        "unknown": unknown.others,
        "result": format!("{parts:?}"),
    })
}

fn read(conf: &Conf, Wanted { section, key, kind, former }: &Wanted) -> Result<Value, ConfError> {
    let name = former.iter().fold(Name::new(key), |name, (section, key)| name.formerly_in(section, key));
    let section = conf.section(section);
    Ok(match kind {
        Kind::String => json!(section.string(name)?),
        Kind::Boolean => json!(section.boolean(name)?),
        Kind::Integer => json!(section.integer(name)?),
        Kind::Float => json!(section.float(name)?),
        Kind::List => json!(section.list(name)?),
        Kind::Multi => json!(section.multi(name)?),
    })
}
