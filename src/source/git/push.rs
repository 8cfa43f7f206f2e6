//! Makes one commit on top of another, and pushes it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use git2::build::TreeUpdateBuilder;
use git2::{ErrorCode, FileMode, ObjectFormat, Oid, PushOptions, RemoteCallbacks, Repository, Signature};
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::mirror::Mirror;
use crate::source::Outcome;

pub struct NewCommit<'a> {
    pub parent: Oid,
    /// By path. None removes a file.
    pub files: BTreeMap<String, Option<Vec<u8>>>,
    pub message: String,
    /// A name and an address.
    pub author: (&'a str, &'a str),
    pub key: Option<PrivateKey>,
}

pub enum Pushed {
    Commit(Oid),
    /// The branch has these very files on this parent already.
    Nothing,
    /// With the server's words. Someone else may have pushed first.
    Refused(String),
}

impl NewCommit<'_> {
    fn write(&self, copy: &Repository) -> Result<Oid, git2::Error> {
        let (parent, mut edits) = (copy.find_commit(self.parent)?, TreeUpdateBuilder::new());
        for (path, bytes) in &self.files {
            match bytes {
                Some(bytes) => edits.upsert(path, copy.blob(bytes)?, FileMode::Blob),
                None => edits.remove(path),
            }?;
        }
        let (tree, author) = (
            copy.find_tree(edits.create_updated(copy, &parent.tree()?)?)?,
            Signature::now(self.author.0, self.author.1)?,
        );
        let Some(key) = &self.key else { return copy.commit(None, &author, &author, &self.message, &tree, &[&parent]) };
        let payload = copy.commit_create_buffer(&author, &author, &self.message, &tree, &[&parent])?;
        let signature = key.sign("git", HashAlg::Sha512, &payload).and_then(|it| it.to_pem(LineEnding::LF));
        let signature =
            signature.map_err(|error| git2::Error::from_str(&format!("the commit cannot be signed: {error}")))?;
        let header = if copy.object_format() == ObjectFormat::Sha256 { "gpgsig-sha256" } else { "gpgsig" };
        copy.commit_signed(&String::from_utf8_lossy(&payload), signature.trim_end(), Some(header))
    }
}

impl Mirror {
    /// With `replaces`, whatever the branch has is replaced. Without it, the branch must be at the commit's parent.
    pub fn push(&self, new: &NewCommit, branch: &str, replaces: bool) -> Outcome<Pushed> {
        self.with_copy(false, |copy| {
            let name = format!("refs/heads/{branch}");
            let theirs = self.fetch_into(copy, &name)?.map(|tip| copy.find_commit(tip)).transpose()?;
            // After a force push the branch may be behind the parent, and a fast-forward would undo that.
            if !replaces && theirs.as_ref().is_none_or(|tip| tip.id() != new.parent) {
                return Ok(Pushed::Refused("the branch has moved".into()));
            }
            self.fetch_into(copy, &new.parent.to_string())?;
            let commit = copy.find_commit(new.write(copy)?)?;
            if theirs.is_some_and(|it| it.tree_id() == commit.tree_id() && it.parent_ids().eq([new.parent])) {
                return Ok(Pushed::Nothing);
            }
            let (said, refusal) = (RefCell::new(Vec::<u8>::new()), RefCell::new(None));
            let mut callbacks = RemoteCallbacks::new();
            callbacks.sideband_progress(|bytes| {
                said.borrow_mut().extend(bytes);
                said.borrow().len() < 1 << 20
            });
            callbacks.push_update_reference(|_, status| {
                refusal.replace(status.map(String::from));
                Ok(())
            });
            let refspec = format!("{}{}:{name}", if replaces { "+" } else { "" }, commit.id());
            let pushed = copy
                .remote_anonymous(&self.url)?
                .push(&[refspec], Some(PushOptions::new().remote_callbacks(callbacks)));
            Ok(match (pushed, refusal.take()) {
                (Err(error), _) if error.code() == ErrorCode::NotFastForward => Pushed::Refused(error.message().into()),
                (Err(error), _) => return Err(error),
                (Ok(()), Some(why)) => Pushed::Refused(format!("{} {why}", String::from_utf8_lossy(&said.take()))),
                (Ok(()), None) => Pushed::Commit(commit.id()),
            })
        })
    }
}
