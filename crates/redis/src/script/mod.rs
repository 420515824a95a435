//! The Lua script that decides, and how it is called.

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, RedisResult, Script, ServerErrorKind};

use crate::job::Jobs;
use crate::wire;

const SOURCE: &str = concat!(
    include_str!("entry.lua"),
    include_str!("fast_path.lua"),
    include_str!("rescale.lua"),
    include_str!("bucket.lua"),
    include_str!("window.lua"),
    include_str!("metronome.lua"),
    include_str!("batch.lua"),
);

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// Runs `jobs` in one atomic call, and returns the script's reply.
pub(crate) async fn run(
    connection: &mut impl ConnectionLike,
    jobs: &Jobs<'_>,
) -> RedisResult<Vec<u8>> {
    match command("EVALSHA", SCRIPT.get_hash(), jobs).query_async(connection).await {
        // `Script` would send SCRIPT LOAD, which needs every node of a cluster to be up.
        Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
            command("EVAL", SOURCE, jobs).query_async(connection).await
        }
        outcome => outcome,
    }
}

fn command(verb: &str, script: &str, jobs: &Jobs<'_>) -> Cmd {
    let mut command = Cmd::with_capacity(8 + jobs.len(), 256 + 64 * jobs.len());
    command.arg(verb).arg(script);
    wire::write_arguments(&mut command, jobs);
    command
}
