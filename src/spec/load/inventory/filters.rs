//! The part of Ansible's Jinja that inventories commonly use, on top of minijinja's own.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;
use ipnet::IpNet;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value};
use nodebake_core::values::switch;

const MAX_FUEL: u64 = 50_000;

pub fn environment() -> Result<Environment<'static>> {
    let mut env = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    env.set_syntax(
        syntax
            .trim_blocks(true)
            .keep_trailing_newline(true)
            .build()?,
    );
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    // Debug output would show the values of variables, which may be secret.
    env.set_debug(false);
    env.remove_global("debug");
    env.set_fuel(Some(MAX_FUEL));
    env.set_recursion_limit(16);
    env.set_unknown_method_callback(python_method);
    env.add_filter("bool", boolean);
    env.add_filter(
        "ternary",
        |test: Value, yes: Value, no: Value| {
            if test.is_true() { yes } else { no }
        },
    );
    for collection in ["", "ansible.utils.", "ansible.netcommon."] {
        env.add_filter(format!("{collection}ipaddr"), ipaddr);
        env.add_filter(format!("{collection}nthhost"), |text: &str, index: i64| {
            nth(network(text)?, index).map(|address| address.to_string())
        });
    }
    Ok(env)
}

fn invalid(cause: &'static str) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause)
}

fn boolean(value: Value) -> Result<bool, Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    Ok(switch(&value.to_string()) == Some(true))
}

fn python_method(
    state: &mut State,
    value: &Value,
    method: &str,
    args: &[Value],
) -> Result<Value, Error> {
    let all: Vec<_> = [value].into_iter().chain(args).cloned().collect();
    match (value.kind(), method) {
        (ValueKind::String, "split" | "lower" | "upper" | "replace")
        | (ValueKind::Map, "items") => state.apply_filter(method, &all),
        (ValueKind::String, "strip") => state.apply_filter("trim", &all),
        (ValueKind::String, "startswith") => {
            state.perform_test("startingwith", &all).map(Value::from)
        }
        (ValueKind::String, "endswith") => state.perform_test("endingwith", &all).map(Value::from),
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}

fn network(text: &str) -> Result<IpNet, Error> {
    (text.parse().ok())
        .or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
        .ok_or_else(|| invalid("the filter's input is not an address or a subnet"))
}

fn ipaddr(text: &str, query: Rest<Value>) -> Result<String, Error> {
    let net = network(text)?;
    let query = query.first().map(Value::to_string).unwrap_or_default();
    match (query.as_str(), query.parse()) {
        (_, Ok(index)) => Ok(format!("{}/{}", nth(net, index)?, net.prefix_len())),
        ("address", _) => Ok(net.addr().to_string()),
        ("network", _) => Ok(net.network().to_string()),
        ("net", _) if net == net.trunc() => Ok(net.to_string()),
        ("net", _) => Err(invalid("the filter's input is not the start of a subnet")),
        _ => Err(invalid(
            "ipaddr takes only a number, 'address', 'net' or 'network' here",
        )),
    }
}

/// A negative index counts from the end.
fn nth(net: IpNet, index: i64) -> Result<IpAddr, Error> {
    let (from, offset) = match index {
        0.. => (net.network(), i128::from(index)),
        _ => (net.broadcast(), i128::from(index) + 1),
    };
    let address = match from {
        IpAddr::V4(from) => u32::try_from(i128::from(from.to_bits()) + offset)
            .ok()
            .map(|bits| Ipv4Addr::from(bits).into()),
        IpAddr::V6(from) => {
            (from.to_bits().checked_add_signed(offset)).map(|bits| Ipv6Addr::from(bits).into())
        }
    };
    (address.filter(|address: &IpAddr| net.contains(address)))
        .ok_or_else(|| invalid("the subnet has no address of that number"))
}
