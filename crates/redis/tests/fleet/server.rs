//! A real server on a free loopback port, stopped when it is dropped.
//!
//! `WEIR_REDIS_SERVER` names the program, such as `valkey-server`. The default is `redis-server`.

#![allow(dead_code, reason = "the unit tests and the benchmark use a part of it")]

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, process, thread};

use redis::FromRedisValue;
use tempfile::TempDir;

pub(crate) struct Server {
    pub(crate) port: u16,
    process: Option<Child>,
    directory: TempDir,
}

/// Below the ephemeral range, so that no outgoing connection takes it while its server is down.
pub(crate) fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next = || 20_000 + (process::id() % 60 * 200 + TRIED.fetch_add(1, Relaxed)) % 12_000;
    let mut ports = std::iter::repeat_with(|| next() as u16);
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Server {
    pub(crate) fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of its configuration file, in which `{port}` stands for its port.
    pub(crate) fn with(settings: &str) -> Self {
        for _ in 0..5 {
            let (port, directory) = (free_port(), tempfile::tempdir().unwrap());
            let settings = settings.replace("{port}", &port.to_string());
            let settings = settings.replace("{another port}", &free_port().to_string());
            let file = format!("bind 127.0.0.1\nport {port}\nlogfile log\n{settings}\n");
            fs::write(directory.path().join("conf"), file).unwrap();
            let mut server = Self { port, process: None, directory };
            if server.launch() {
                return server;
            }
        }
        panic!("the server does not start with these settings:\n{settings}");
    }

    /// Reads the log rather than connecting: if the port was taken, it is not our server there.
    fn launch(&mut self) -> bool {
        let path = self.directory.path();
        let program = env::var("WEIR_REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
        let is_sentinel =
            fs::read_to_string(path.join("conf")).unwrap().contains("sentinel monitor");
        let (arguments, ready): (&[_], _) = match is_sentinel {
            true => (&["conf", "--sentinel"], "+monitor"),
            false => (&["conf", "--save", ""], "Ready to accept"),
        };
        fs::write(path.join("log"), "").unwrap();
        let mut command = Command::new(&program);
        let started = command.args(arguments).current_dir(path).stdout(Stdio::null()).spawn();
        let process = self.process.insert(started.unwrap_or_else(|e| panic!("{program}: {e}")));
        while process.try_wait().unwrap().is_none() {
            if fs::read_to_string(path.join("log")).unwrap().contains(ready) {
                return true;
            }
            thread::sleep(Duration::from_millis(5));
        }
        false
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn connection(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs a command whose words are parted by spaces.
    pub(crate) fn run<T: FromRedisValue>(&self, line: &str) -> T {
        let words: Vec<_> = line.split(' ').collect();
        let outcome = redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connection());
        outcome.unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    /// The number that follows `label` in `INFO ALL`, or zero.
    pub(crate) fn statistic(&self, label: &str) -> u64 {
        let info: String = self.run("INFO ALL");
        let after = info.split_once(label).map_or("0", |(_, after)| after);
        after.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
    }

    /// How many times a script has run. Every one of ours reads the clock once.
    pub(crate) fn script_calls(&self) -> u64 {
        self.statistic("cmdstat_time:calls=")
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            _ = process.kill();
            _ = process.wait();
        }
    }

    /// Starts it again, empty, on the same port.
    pub(crate) fn restart(&mut self) {
        self.kill();
        assert!(self.launch(), "port {} was taken meanwhile", self.port);
    }

    pub(crate) fn freeze(&self) {
        self.signal("STOP");
    }

    pub(crate) fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
