//! Answers Packer's calls to the post-processor.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow};
use nodebake_core::report::{Cancellation, Recorder};
use nodebake_packer_protocol::hcl::Encoding;
use nodebake_packer_protocol::rpc::{Client, Message, Server, Value, record};
use nodebake_packer_protocol::transport::Broker;

use super::config::{self, Config};
use super::input::Input;
use super::post_processor::{self, Outcome};
use super::ui::Ui;

/// Returns once Packer has hung up and any bake has cleaned up after itself.
pub fn serve(broker: &Broker, encoding: Encoding, cancellation: &Cancellation) -> Result<()> {
    let service = &Service {
        server: Server::new(broker.accept(0)?),
        broker,
        cancellation,
    };
    std::thread::scope(|scope| {
        let mut config = None;
        let result = service.server.calls().try_for_each(|call| {
            let call = call?;
            let result = match (call.method.as_str(), &config) {
                ("PostProcessor.ConfigSpec", _) => {
                    let spec = encoding.encode(&config::attributes());
                    Ok(record([("ConfigSpec", Value::Binary(spec))]))
                }
                ("PostProcessor.Configure", _) => Config::decode(&call.body).and_then(|new| {
                    // `packer validate` gives a plugin no UI.
                    post_processor::validate(config.insert(new), &Recorder::default())?;
                    Ok(Value::Nil)
                }),
                // The bake has a thread of its own, as Cancel comes while it is pending.
                ("PostProcessor.PostProcess", Some(config)) => {
                    let config = Config::clone(config);
                    scope.spawn(move || service.post_process(&call, &config));
                    return Ok(());
                }
                ("PostProcessor.Cancel", _) => {
                    cancellation.cancel();
                    Ok(Value::Nil)
                }
                (method, _) => Err(anyhow!("nodebake did not expect the call {method}")),
            };
            service.server.reply(&call, result.map_err(config::explain))
        });
        cancellation.cancel();
        broker.hang_up();
        result
    })
}

struct Service<'a> {
    server: Server,
    broker: &'a Broker,
    cancellation: &'a Cancellation,
}

impl Service<'_> {
    /// Bakes, replies, and then serves the new artifact for as long as Packer wants it.
    fn post_process(&self, call: &Message, config: &Config) -> Result<()> {
        // A panic must become a reply, because Packer waits for the reply for ever, even after
        // Ctrl-C.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.bake(call, config)))
            .unwrap_or_else(|_| Err(anyhow!("nodebake crashed; PACKER_LOG=1 shows where")));
        let outcome = match outcome {
            Ok(outcome) => outcome,
            Err(error) => return self.server.reply(call, Err(config::explain(error))),
        };
        let channel = self.broker.new_channel();
        let reply = record([
            ("Err", Value::Nil),
            ("Keep", true.into()),
            ("ForceOverride", outcome.needs_input.into()),
            ("StreamId", channel.into()),
        ]);
        self.server.reply(call, Ok(reply))?;
        let server = Server::new(self.broker.accept(channel)?);
        server.calls().try_for_each(|call| {
            let call = call?;
            server.reply(&call, outcome.artifact.answer(&call))
        })
    }

    fn bake(&self, call: &Message, config: &Config) -> Result<Outcome> {
        let channel = call.body.as_u64().and_then(|id| id.try_into().ok());
        let channel = channel.context("Packer sent no channel number")?;
        let packer = Client::new(self.broker.dial(channel)?);
        let ui = Ui::new(&packer, self.cancellation);
        post_processor::run(config, &Input::read(&packer)?, &ui)
    }
}
