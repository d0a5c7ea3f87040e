//! The arguments of a kernel or a program, as they are written on the command line.

use std::path::PathBuf;
use std::str::FromStr;

use greenroom::{ElementType, Error, Result, Scalar, Shape, bf16, f16};

pub const HELP: &str = "\
Each ARG is one of:
  in:x.npy               an array that is only read
  out:f32[5,1000]:y.npy  an array that starts uninitialised, and is saved
  inout:x.npy:y.npy      an array that is read from x.npy, changed, and saved to y.npy
  i32:5  f32:2.0         a number
The types are i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 bool.";

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    In(PathBuf),
    Out(Shape, PathBuf),
    InOut(PathBuf, PathBuf),
    Scalar(Scalar),
}

impl FromStr for Argument {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected = |form| Error::invalid(format!("expected {form}"));
        let filled = |&(first, second): &(&str, &str)| !first.is_empty() && !second.is_empty();
        let any = "in:FILE, out:TYPE[DIMS]:FILE, inout:FILE:FILE or TYPE:VALUE";
        let (kind, rest) = text.split_once(':').filter(filled).ok_or_else(|| expected(any))?;
        match kind {
            "in" => Ok(Self::In(rest.into())),
            "out" => {
                let (shape, path) =
                    rest.split_once(':').filter(filled).ok_or_else(|| expected("out:TYPE[DIMS]:FILE"))?;
                Ok(Self::Out(shape.parse()?, path.into()))
            }
            "inout" => {
                // A path may hold colons, so the one after an extension is preferred.
                let colon = rest.find(".npy:").map(|at| at + ".npy".len()).or_else(|| rest.find(':'));
                let paths = colon.map(|colon| (&rest[..colon], &rest[colon + 1..])).filter(filled);
                let (from, to) = paths.ok_or_else(|| expected("inout:FILE:FILE"))?;
                Ok(Self::InOut(from.into(), to.into()))
            }
            _ => {
                let element_type =
                    kind.parse().map_err(|_| expected(any).context(format_args!("{kind:?} is no type")))?;
                let value = scalar(element_type, rest.trim());
                value
                    .map(Self::Scalar)
                    .ok_or_else(|| Error::invalid(format!("{rest:?} is not a value of type {kind}")))
            }
        }
    }
}

fn scalar(element_type: ElementType, text: &str) -> Option<Scalar> {
    if element_type.is_integer() {
        let value = match text.strip_prefix("0x") {
            Some(digits) => i128::from_str_radix(digits, 16).ok()?,
            None => text.parse().ok()?,
        };
        let scalar =
            Scalar::from_bits(element_type, value as u64 & u64::MAX >> (64 - element_type.bits())).ok()?;
        return (scalar.as_integer() == Some(value)).then_some(scalar);
    }
    // A number that rounds to infinity is out of range, unless it was spelled as infinity.
    let in_range = |value: f64| value.is_finite() || !text.contains(|c: char| c.is_ascii_digit());
    match element_type {
        ElementType::Bool => match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Some(true.into()),
            "false" | "0" => Some(false.into()),
            _ => None,
        },
        ElementType::F16 => {
            text.parse().ok().map(f16::from_f64).filter(|&x| in_range(x.into())).map(Into::into)
        }
        ElementType::BF16 => {
            text.parse().ok().map(bf16::from_f64).filter(|&x| in_range(x.into())).map(Into::into)
        }
        ElementType::F32 => text.parse::<f32>().ok().filter(|&x| in_range(x.into())).map(Into::into),
        ElementType::F64 => text.parse::<f64>().ok().filter(|&x| in_range(x)).map(Into::into),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_must_fit_their_types() {
        let parsed = |text: &str| text.parse::<Argument>().ok();
        let cases: [(_, Scalar); 6] = [
            ("i8:-128", (-128i8).into()),
            ("u64:18446744073709551615", u64::MAX.into()),
            ("u32:0xff", 255u32.into()),
            ("f32:-inf", f32::NEG_INFINITY.into()),
            ("bf16:2", bf16::from_f32(2.0).into()),
            ("bool:True", true.into()),
        ];
        for (text, value) in cases {
            assert_eq!(parsed(text), Some(Argument::Scalar(value)));
        }
        for text in ["i8:128", "u8:-1", "i32:1.5", "f16:1e6", "f32:1e39", "f32:", "bool:2", "int:1", "5"] {
            assert_eq!(parsed(text), None, "{text}");
        }
    }

    #[test]
    fn paths_may_hold_colons() {
        assert_eq!("inout:a:1.npy:b:2.npy".parse(), Ok(Argument::InOut("a:1.npy".into(), "b:2.npy".into())));
        assert_eq!("out:u8[]:a:b".parse(), Ok(Argument::Out("u8[]".parse().unwrap(), "a:b".into())));
    }
}
