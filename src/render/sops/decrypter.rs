//! Decrypts a file in any of SOPS's formats: by age if it can, and else by the real `sops`.

use trueup_core::manifest::{Budget, Node, yaml};
use trueup_core::spec::Config;
use trueup_core::status::list;

use super::allow::Keys;
use super::values::{drop_comments, revealed};
use super::{age, flat, program};

pub struct Decrypter<'a> {
    pub config: &'a Config,
    pub budget: &'a Budget,
    /// Every decrypted value is added to this list.
    pub secrets: &'a mut Vec<String>,
}

enum Method {
    /// With the file's data key.
    Age(Vec<u8>),
    Program(Keys),
}

impl Decrypter<'_> {
    fn method(&self, sops: &Node) -> Result<Method, String> {
        let by_age = match age::data_key(self.config.age_key_file.as_deref(), sops) {
            Ok(key) => return Ok(Method::Age(key)),
            Err(why) => sops.get("age").filter(|recipients| !recipients.items().is_empty()).map(|_| why),
        };
        let keys = Keys::of(sops, &self.config.sops.allow);
        if keys.for_sops.is_empty() {
            let unlisted = (!keys.refused.is_empty()).then(|| {
                format!("it is encrypted for {}, which `sops.allow` in the config does not list", list(&keys.refused))
            });
            let causes: Vec<String> = by_age.into_iter().chain(unlisted).collect();
            return Err(if causes.is_empty() {
                "its `sops` block names no key that trueup knows".into()
            } else {
                causes.join("; and ")
            });
        }
        // sops is given no comments, and so could not tell which values to decrypt.
        if ["encrypted_comment_regex", "unencrypted_comment_regex"].iter().any(|rule| sops.get(rule).is_some()) {
            return Err("comments choose its encrypted values, which needs an age key; use `encrypted_regex`".into());
        }
        Ok(Method::Program(keys))
    }

    fn decrypt(&mut self, sops: &Node, documents: &mut [Node]) -> Result<(), String> {
        documents.iter_mut().for_each(drop_comments);
        let keys = match self.method(sops)? {
            Method::Program(keys) => keys,
            Method::Age(key) => {
                let read = |reader: &mut age::Reader| documents.iter_mut().try_for_each(|it| reader.node(it, ""));
                return age::verified(&key, sops, self.secrets, read);
            }
        };
        let printed = program::decrypt(self.config, &keys, documents, "yaml")?;
        let plain = yaml::parse(&yaml::decode(&printed)).ok().filter(|it| it.documents.len() == documents.len());
        let fill = |(sealed, plain): (&mut Node, &Node)| program::fill(sealed, plain, "", self.secrets);
        let filled = plain.and_then(|plain| documents.iter_mut().zip(&plain.documents).try_for_each(fill));
        filled.ok_or_else(|| "sops printed something other than its values".into())
    }

    pub fn documents(&mut self, documents: &mut Vec<Node>) -> Result<(), String> {
        let sops = documents.iter_mut().filter_map(|document| document.take("sops")).last();
        // sops turns a document that held only comments into one that holds only its own key.
        documents.retain(|document| !document.entries().is_empty());
        self.decrypt(&sops.unwrap_or_else(Node::empty_map), documents)?;
        documents.iter_mut().try_for_each(yaml::apply_tagged_merges).map_err(|fault| fault.message)
    }

    /// sops stores a file of no known format as JSON, under `data`.
    fn binary(&mut self, mut document: Node, sealed: &str) -> Result<Vec<u8>, String> {
        let sops = document.take("sops").unwrap_or_else(Node::empty_map);
        match self.method(&sops)? {
            Method::Age(key) => age::verified(&key, &sops, self.secrets, |reader| Ok(reader.value(sealed, "data:")?.0)),
            Method::Program(keys) => {
                let plain = program::decrypt(self.config, &keys, &[document], "binary")?;
                revealed(sealed, &plain, "data:", self.secrets);
                Ok(plain)
            }
        }
    }

    fn flat(&mut self, (sops, values): (Node, Node), write: fn(&Node) -> String) -> Result<Vec<u8>, String> {
        let mut documents = [values];
        self.decrypt(&sops, &mut documents).map(|()| write(&documents[0]).into())
    }

    /// Decrypts a whole file.
    pub fn file(&mut self, name: &str, bytes: &[u8]) -> Result<Vec<u8>, String> {
        let content = yaml::decode(bytes);
        if content.contains("\nsops_mac=") {
            return self.flat(flat::read_dotenv(&content), flat::write_dotenv);
        }
        if content.lines().any(|line| line.trim() == "[sops]") {
            return self.flat(flat::read_ini(&content), flat::write_ini);
        }
        let mut documents = yaml::parse_within(&content, self.budget).map_err(|fault| fault.message)?.documents;
        let is_json = content.trim_start().starts_with('{');
        if let ([only], true) = (&documents[..], is_json && !name.ends_with(".json"))
            && only.entries().len() == 2
            && let Some(sealed) = only.get("data").and_then(Node::as_text)
        {
            return self.binary(only.clone(), sealed);
        }
        self.documents(&mut documents)?;
        match documents.pop_if(|_| is_json) {
            Some(only) => Ok(format!("{:#}\n", only.into_json().map_err(|fault| fault.message)?).into()),
            None => Ok(yaml::emit(&documents).into()),
        }
    }
}
