//! A real RabbitMQ with its own directory and its own epmd, all on free loopback ports.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::support::free_port;

/// One scheduler, and no busy waiting.
const FRUGAL: &str = "+S 1:1 +SDcpu 1 +sbwt none +sbwtdcpu none +sbwtdio none";

/// Debian's programs on PATH are wrappers that change to the system's user and directories.
fn program(name: &str) -> Command {
    let unwrapped = Path::new("/usr/lib/rabbitmq/bin").join(name);
    if unwrapped.exists() { Command::new(unwrapped) } else { Command::new(name) }
}

/// Is killed when dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) struct RabbitMq {
    server: Option<Process>,
    _epmd: Process,
    command: Command,
    port: u16,
    dir: TempDir,
}

impl RabbitMq {
    pub(crate) async fn start() -> Self {
        let (dir, port, epmd_port) = (TempDir::new().unwrap(), free_port(), free_port().to_string());
        let epmd = Command::new("epmd").args(["-address", "127.0.0.1", "-port", &epmd_port]).spawn();
        let epmd = Process(epmd.expect("epmd is not on PATH; `tests/run brokers` installs RabbitMQ"));
        let file = |name: &str, text: &str| {
            fs::write(dir.path().join(name), text).unwrap();
            dir.path().join(name)
        };
        let config = format!("listeners.tcp.1 = 127.0.0.1:{port}\nlog.console = true\nlog.file = false\n");
        let mut command = program("rabbitmq-server");
        command
            .current_dir(&dir)
            .stdin(Stdio::null())
            .env("HOME", dir.path())
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", epmd_port)
            .env("ERL_FLAGS", format!("{FRUGAL} -kernel inet_dist_use_interface {{127,0,0,1}}"))
            .env("RABBITMQ_NODENAME", "test@localhost")
            .env("RABBITMQ_DIST_PORT", free_port().to_string())
            .env("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf", &config))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config", "[]."))
            .env("RABBITMQ_CONF_ENV_FILE", file("env.conf", ""))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", file("plugins", "[]."))
            .env("RABBITMQ_MNESIA_BASE", dir.path().join("data"))
            .env("RABBITMQ_LOG_BASE", dir.path())
            // Makes the script become the server, so that there is one process to kill.
            .env("RUNNING_UNDER_SYSTEMD", "true");
        let mut broker = Self { server: None, _epmd: epmd, command, port, dir };
        broker.restart().await;
        broker
    }

    pub(crate) fn url(&self) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/", self.port)
    }

    pub(crate) fn ctl(&self, args: &[&str]) {
        let settings = self.command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let output = program("rabbitmqctl").envs(settings).args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// With no chance to tidy up.
    pub(crate) fn kill(&mut self) {
        self.server = None;
    }

    pub(crate) async fn restart(&mut self) {
        self.kill();
        let log = self.dir.path().join("log");
        let server = self.server.insert(Process(self.command.stdout(File::create(&log).unwrap()).spawn().unwrap()));
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let said = fs::read_to_string(&log).unwrap();
            if said.contains("Server startup complete") {
                return;
            }
            assert!(server.0.try_wait().unwrap().is_none() && Instant::now() < deadline, "no RabbitMQ:\n{said}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
