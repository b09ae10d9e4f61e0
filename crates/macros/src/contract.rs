//! The attribute's arguments.

use proc_macro2::TokenStream;
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, Lit, Result};

#[derive(Debug, Default, PartialEq)]
pub struct Contract {
    pub needs: Option<u64>,
    pub limit: Option<u64>,
    pub no_leaks: bool,
    pub isolate: bool,
    pub in_process: bool,
}

impl Contract {
    pub fn parse(arguments: TokenStream) -> Result<Self> {
        let mut contract = Self::default();
        syn::meta::parser(|argument| contract.add(&argument)).parse2(arguments)?;
        Ok(contract)
    }

    fn add(&mut self, argument: &ParseNestedMeta) -> Result<()> {
        let name = argument.path.require_ident()?;
        let error = |message: String| Err(Error::new(name.span(), message));
        let was_given = match name.to_string().as_str() {
            "needs" => self.needs.replace(size(argument)?).is_some(),
            "limit" => self.limit.replace(size(argument)?).is_some(),
            "no_leaks" => switch_on(&mut self.no_leaks, argument)?,
            "isolate" => switch_on(&mut self.isolate, argument)?,
            "in_process" => switch_on(&mut self.in_process, argument)?,
            _ => {
                return error(format!(
                    "`{name}` is not `needs`, `limit`, `no_leaks`, `isolate` or `in_process`"
                ));
            }
        };
        if was_given {
            return error(format!("`{name}` is given twice"));
        }
        if self.isolate && self.in_process {
            return error("a test runs either `in_process` or with `isolate`, not both".into());
        }
        Ok(())
    }
}

/// Says whether it was on already.
fn switch_on(switch: &mut bool, argument: &ParseNestedMeta) -> Result<bool> {
    if argument.input.is_empty() || argument.input.peek(syn::Token![,]) {
        Ok(std::mem::replace(switch, true))
    } else {
        Err(argument.error("this argument takes no value"))
    }
}

fn size(argument: &ParseNestedMeta) -> Result<u64> {
    /// `32` is more likely GiB or MiB than bytes.
    const SMALLEST_BARE_NUMBER: u64 = 1 << 20;
    const EXPECTED: &str = "expected a size such as \"200MiB\"";

    let value = argument.value().map_err(|_| argument.error(EXPECTED))?;
    let span = value.span();
    let text = match value.parse() {
        Ok(Lit::Str(text)) => text.value(),
        Ok(Lit::Int(number)) => format!("{}{}", number.base10_digits(), number.suffix()),
        _ => return Err(Error::new(span, EXPECTED)),
    };
    let is_bare = !text.trim().ends_with(char::is_alphabetic);
    let is_zero = !text.contains(|digit| matches!(digit, '1'..='9'));
    // `parse-size` 1.1 overflows on some numbers of more digits than this.
    if text.matches(|c: char| c.is_ascii_digit()).count() > 20 {
        return Err(Error::new(span, format!("{text:?} has too many digits")));
    }
    match parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())
    {
        Ok(..SMALLEST_BARE_NUMBER) if is_bare && !is_zero => Err(Error::new(
            span,
            format!("{text:?} is ambiguous: add a unit, as in \"{text}MiB\""),
        )),
        Ok(bytes) => Ok(bytes),
        Err(parse_size::Error::PosOverflow) => {
            Err(Error::new(span, format!("{text:?} is too large")))
        }
        Err(_) => Err(Error::new(span, format!("{EXPECTED}, found {text:?}"))),
    }
}
