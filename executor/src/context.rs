//! Who is calling, and from where.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use previewexec_policy::MAIN_AGENT;
use previewexec_policy::authority::HUMAN;
use previewexec_preview::SUPERVISOR_SOCKET;

use crate::apply::Store;
use crate::config::{Config, Origin};
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::state::State;
use crate::text;

/// Holds a lease's handle, in place of `--lease`. It never reaches the command.
pub const LEASE_VARIABLE: &str = "PREVIEWEXEC_LEASE";

/// What a caller says about itself: the flags that every command takes, and its surroundings.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The working directory. `None` is this process's.
    pub cwd: Option<PathBuf>,
    /// The whole environment, which also says where home, state and configuration are. `None` is
    /// this process's.
    pub env: Option<Vec<(OsString, OsString)>>,
    /// A policy file to use in place of the project's.
    pub policy: Option<PathBuf>,
    /// The workspace, in place of the enclosing git work tree.
    pub workspace: Option<PathBuf>,
    /// Call as this agent.
    pub agent: Option<String>,
    /// Call as the holder of this lease.
    pub lease: Option<String>,
    /// Call as this person.
    pub by: Option<String>,
    /// A person is at a terminal, and is the caller unless somebody else is named.
    pub at_terminal: bool,
}

/// The established caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A person, whose own commands run as the agent `main`. Never inside a sandbox.
    Person {
        /// What the ledger records.
        name: String,
    },
    /// An agent of the policy, with no lease.
    Agent {
        /// Its name in the policy.
        name: String,
    },
    /// The holder of a lease. The ledger knows whether it is good, and whose it is.
    Lease {
        /// The secret that stands for the lease.
        handle: String,
    },
}

impl Caller {
    fn establish(options: &Options, env: &[(OsString, OsString)]) -> Result<Self> {
        let options = Options {
            lease: options.lease.clone().or_else(|| filled(env, LEASE_VARIABLE)),
            ..options.clone()
        };
        Ok(match Self::named(&options)? {
            Some(caller) => caller,
            None if options.at_terminal => Self::at_terminal(env),
            None => Self::Agent { name: MAIN_AGENT.to_owned() },
        })
    }

    /// The person at the terminal, by their login name.
    pub(crate) fn at_terminal(env: &[(OsString, OsString)]) -> Self {
        Self::Person { name: login_name(env) }
    }

    fn named(options: &Options) -> Result<Option<Self>> {
        Ok(match (&options.agent, &options.lease, &options.by) {
            (None, None, None) => None,
            (Some(name), None, None) if name.trim() == HUMAN => {
                return Err(Error::new("no agent can be called \"human\", which stands for a person")
                    .hint("use --by NAME to call as a person"));
            }
            (Some(name), None, None) => Some(Self::Agent { name: plain_name("--agent", name)? }),
            (None, Some(handle), None) => Some(Self::Lease { handle: handle.trim().to_owned() }),
            (None, None, Some(name)) => Some(Self::Person { name: plain_name("--by", name)? }),
            _ => {
                return Err(Error::new("more than one caller is named")
                    .hint(format!("give one of --agent, --lease (or {LEASE_VARIABLE}) and --by")));
            }
        })
    }
}

/// What every command starts from.
#[derive(Clone, Debug)]
pub struct Context {
    /// The caller's working directory, real and absolute.
    pub cwd: PathBuf,
    /// The caller's environment.
    pub env: Vec<(OsString, OsString)>,
    /// `--policy`, made absolute.
    pub policy_file: Option<PathBuf>,
    /// The policy and the places that it speaks of, as they were when the context was opened.
    pub(crate) config: Config,
    /// The state directory.
    pub(crate) state: State,
    /// Who is calling.
    pub caller: Caller,
    /// The id of the run whose sandbox the caller is inside. That sandbox established `caller`.
    pub inside: Option<String>,
    /// What became of an interrupted apply that opening this context made whole or absent.
    pub recovered: Option<String>,
}

impl Context {
    /// Finds the places, opens the state directory and establishes the caller.
    pub fn open(options: &Options) -> Result<Self> {
        if is_inside_sandbox() {
            return Err(Error::new(
                "this is already inside a previewexec sandbox, where another cannot be built",
            )
            .hint("run the command directly, as it is previewed and checked already"));
        }
        let env = options.env.clone().unwrap_or_else(|| std::env::vars_os().collect());
        let cwd = working_directory(options.cwd.as_deref())?;
        let caller = Caller::establish(options, &env)?;
        let [policy_file, workspace] =
            [&options.policy, &options.workspace].map(|path| path.as_ref().map(|path| cwd.join(path)));
        let origin =
            Origin { env: &env, cwd: &cwd, workspace: workspace.as_deref(), policy: policy_file.as_deref() };
        let mut config = Config::load(origin)?;
        let state = State::open(&config.places().state_dir)?;
        let recovered = Store::new(&state).recover()?.map(|recovered| recovered.message);
        if recovered.is_some() {
            config = Config::load(origin)?;
        }
        Ok(Self { cwd, env, policy_file, config, state, caller, inside: None, recovered })
    }

    /// The same caller in another workspace.
    pub(crate) fn moved_to(&self, workspace: &Path) -> Result<Self> {
        let policy = self.policy_file.as_deref();
        let config =
            Config::load(Origin { env: &self.env, cwd: workspace, workspace: Some(workspace), policy })?;
        Ok(Self { config, ..self.clone() })
    }

    /// The context of a caller inside the sandbox of `run`, which this context made. What the caller
    /// says can only narrow it.
    pub(crate) fn narrow(&self, said: &Options, run: &str) -> Result<Self> {
        if said.by.is_some() {
            return Err(Error::refused("nobody is a person inside a sandbox, so --by is refused")
                .hint("leave it out to call as this sandbox's agent"));
        }
        let cwd = said.cwd.clone().filter(|cwd| cwd.is_absolute()).unwrap_or_else(|| self.cwd.clone());
        let differs = |given: &Option<PathBuf>, own: Option<&Path>| {
            given.as_ref().is_some_and(|given| Some(&*cwd.join(given)) != own)
        };
        if differs(&said.policy, self.policy_file.as_deref())
            || differs(&said.workspace, Some(self.workspace()))
        {
            return Err(Error::refused("a sandbox's policy and workspace cannot be changed from inside it")
                .hint("leave out --policy and --workspace"));
        }
        let caller = Fleet::open(self)?.narrow(said.agent.as_deref(), said.lease.as_deref())?;
        Ok(Self { cwd, caller, inside: Some(run.to_owned()), recovered: None, ..self.clone() })
    }

    /// The caller's name if it is a person. Otherwise refuses `act`, such as "trust a policy".
    pub fn person(&self, act: &str) -> Result<&str> {
        match &self.caller {
            Caller::Person { name } => Ok(name),
            _ => Err(Error::refused(format!("only a person may {act}"))
                .hint("ask the person you work for to do it from their own terminal")),
        }
    }

    /// One of the caller's environment variables.
    pub fn var(&self, name: &str) -> Option<&OsStr> {
        lookup(&self.env, name)
    }

    /// The workspace's real path.
    pub fn workspace(&self) -> &Path {
        &self.config.places().workspace
    }

    /// A path for display, relative to the workspace or home where it can be.
    pub fn display(&self, path: &Path) -> String {
        text::short_path(path, self.workspace(), &self.config.places().home)
    }
}

/// Whether this process is a command of some previewexec call.
pub fn is_inside_sandbox() -> bool {
    Path::new(SUPERVISOR_SOCKET).symlink_metadata().is_ok()
}

pub(crate) fn lookup<'a>(env: &'a [(OsString, OsString)], name: &str) -> Option<&'a OsStr> {
    env.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
}

/// What the ledger calls the person who started this process.
pub(crate) fn login_name(env: &[(OsString, OsString)]) -> String {
    let by_number = || format!("user {}", rustix::process::getuid().as_raw());
    filled(env, "USER").or_else(|| filled(env, "LOGNAME")).unwrap_or_else(by_number)
}

fn filled(env: &[(OsString, OsString)], name: &str) -> Option<String> {
    lookup(env, name).filter(|value| !value.is_empty()).map(|value| text::line(value.as_encoded_bytes()))
}

fn plain_name(flag: &str, name: &str) -> Result<String> {
    let name = name.trim();
    if name.is_empty() || name.len() > 200 || text::line(name) != name {
        return Err(Error::new(format!("{flag} {} is not a name", text::clip(text::word(name), 60)))
            .hint("use 1 to 200 visible characters"));
    }
    Ok(name.to_owned())
}

fn working_directory(given: Option<&Path>) -> Result<PathBuf> {
    let found = given.map_or_else(std::env::current_dir, |path| path.join(".").canonicalize());
    found.map_err(|reason| {
        let cause = match given {
            Some(path) => format!("cannot use {} as the working directory: {reason}", text::path(path)),
            None if reason.kind() == ErrorKind::NotFound => {
                "the working directory has been deleted".to_owned()
            }
            None => format!("cannot find the working directory: {reason}"),
        };
        Error::new(cause).hint("change to a directory that exists, and call again")
    })
}
