//! Reads options and transport URLs on request, for comparison with oslo.config and oslo.messaging.

use std::path::PathBuf;

use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::oslo::{Conf, ConfError, ConfSource, Name};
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
}

#[derive(Deserialize)]
pub struct Wanted {
    section: String,
    key: String,
    kind: Kind,
    former: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    String,
    Boolean,
    Integer,
    Float,
    List,
    Multi,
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
        Question::Url(url) => TransportUrl::parse(&url).ok().map(|url| {
            let nodes = url.nodes.iter().map(|n| json!([n.host, n.port, n.user, n.password.expose_secret()]));
            json!({"nodes": nodes.collect::<Vec<_>>(), "vhost": url.vhost, "query": url.query})
        }),
    };
    answer.unwrap_or("error".into())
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
