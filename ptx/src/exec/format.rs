//! C's format strings.

/// Widths and precisions stop here.
const WIDEST: usize = 1024;

pub trait Arguments {
    type Error;
    /// The next argument, of `size` bytes.
    fn take(&mut self, size: u64) -> Result<u64, Self::Error>;
    fn string(&mut self, address: u64, most: usize) -> Result<String, Self::Error>;
}

/// What stands between `%` and the conversion's letter.
struct Specification<'a> {
    flags: &'a str,
    width: i32,
    precision: Option<usize>,
    bits: u32,
}

/// Formats until the text is `room` bytes long.
pub fn printf<A: Arguments>(mut rest: &str, arguments: &mut A, room: usize) -> Result<String, A::Error> {
    let mut text = String::new();
    while let Some(start) = rest.find('%').filter(|_| text.len() < room) {
        text += &rest[..start];
        let whole = &rest[start..];
        rest = &whole[1..];
        let specification = Specification::parse(&mut rest, arguments)?;
        let mut letters = rest.chars();
        let letter = letters.next().unwrap_or_default();
        rest = letters.as_str();
        match specification.convert(letter, arguments)? {
            Some(converted) => text += &converted,
            None => text += &whole[..whole.len() - rest.len()],
        }
    }
    text += rest;
    text.truncate(text.floor_char_boundary(room));
    Ok(text)
}

fn take_while<'a>(rest: &mut &'a str, characters: &str) -> &'a str {
    let (taken, after) = rest.split_at(rest.find(|it| !characters.contains(it)).unwrap_or(rest.len()));
    *rest = after;
    taken
}

fn number<A: Arguments>(rest: &mut &str, arguments: &mut A) -> Result<i32, A::Error> {
    let value = match take_while(rest, "*") {
        "" => take_while(rest, "0123456789").parse().unwrap_or(0),
        _ => arguments.take(4)? as i32,
    };
    Ok(value.clamp(-(WIDEST as i32), WIDEST as i32))
}

impl<'a> Specification<'a> {
    fn parse<A: Arguments>(rest: &mut &'a str, arguments: &mut A) -> Result<Self, A::Error> {
        let (flags, width) = (take_while(rest, "-+ #0"), number(rest, arguments)?);
        let precision = match take_while(rest, ".") {
            "" => None,
            _ => number(rest, arguments)?.try_into().ok(),
        };
        let bits = match take_while(rest, "hlLzjt") {
            "" => 32,
            "hh" => 8,
            "h" => 16,
            _ => 64,
        };
        Ok(Self { flags, width, precision, bits })
    }

    fn convert<A: Arguments>(&self, letter: char, arguments: &mut A) -> Result<Option<String>, A::Error> {
        let ((prefix, body), may_zero_fill) = match letter.to_ascii_lowercase() {
            '%' => return Ok(Some("%".to_owned())),
            'c' => ((String::new(), char::from(arguments.take(4)? as u8).to_string()), false),
            's' => match arguments.take(8)? {
                0 => ((String::new(), "(null)".to_owned()), false),
                at => ((String::new(), arguments.string(at, self.precision.unwrap_or(usize::MAX))?), false),
            },
            'p' => (("0x".to_owned(), format!("{:x}", arguments.take(8)?)), true),
            kind @ ('d' | 'i' | 'u' | 'o' | 'x') => (
                self.integer(kind, arguments.take(u64::from(self.bits / 8).max(4))?),
                self.precision.is_none(),
            ),
            kind @ ('f' | 'e' | 'g' | 'a') => {
                let value = f64::from_bits(arguments.take(8)?);
                let prefix = self.sign(value.is_sign_negative()).to_owned();
                ((prefix, self.float(kind, value.abs())), value.is_finite())
            }
            _ => return Ok(None),
        };
        let fill = (self.width.unsigned_abs() as usize).saturating_sub(prefix.len() + body.len());
        let text = if self.width < 0 || self.flags.contains('-') {
            format!("{prefix}{body}{:fill$}", "")
        } else if may_zero_fill && self.flags.contains('0') {
            format!("{prefix}{:0>fill$}{body}", "")
        } else {
            format!("{:fill$}{prefix}{body}", "")
        };
        Ok(Some(if letter.is_uppercase() { text.to_uppercase() } else { text }))
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        if is_negative {
            "-"
        } else {
            ["+", " "].into_iter().find(|sign| self.flags.contains(sign)).unwrap_or("")
        }
    }

    fn integer(&self, kind: char, raw: u64) -> (String, String) {
        let top = raw << (64 - self.bits);
        let (unsigned, signed) = (top >> (64 - self.bits), top as i64 >> (64 - self.bits));
        let marked = |mark| if self.flags.contains('#') && unsigned != 0 { mark } else { "" };
        let (prefix, digits) = match kind {
            'u' => ("", unsigned.to_string()),
            'o' => (marked("0"), format!("{unsigned:o}")),
            'x' => (marked("0x"), format!("{unsigned:x}")),
            _ => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
        };
        (prefix.to_owned(), format!("{:0>1$}", digits.trim_start_matches('0'), self.precision.unwrap_or(1)))
    }

    fn float(&self, kind: char, value: f64) -> String {
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        let precision = self.precision.unwrap_or(6);
        let scientific = |precision: usize| {
            let text = format!("{value:.precision$e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            (digits.to_owned(), exponent.parse::<i32>().unwrap_or(0))
        };
        let with_exponent = |(digits, exponent): (String, i32)| (digits, format!("e{exponent:+03}"));
        let (mut digits, exponent) = match kind {
            'f' => (format!("{value:.precision$}"), String::new()),
            'e' => with_exponent(scientific(precision)),
            'a' => return hexadecimal(value),
            _ => {
                let decimals = precision.max(1) - 1;
                match scientific(decimals) {
                    (_, exponent) if (-4..=decimals as i32).contains(&exponent) => {
                        (format!("{value:.0$}", (decimals as i32 - exponent) as usize), String::new())
                    }
                    parts => with_exponent(parts),
                }
            }
        };
        match (self.flags.contains('#'), digits.contains('.')) {
            (true, false) => digits.push('.'),
            (false, true) if kind == 'g' => digits.truncate(without_trailing_zeros(&digits).len()),
            _ => {}
        }
        digits + &exponent
    }
}

fn without_trailing_zeros(digits: &str) -> &str {
    digits.trim_end_matches('0').trim_end_matches('.')
}

/// `%a`, always with as many digits as it takes.
fn hexadecimal(value: f64) -> String {
    let (scale, fraction) = (value.to_bits() >> 52, value.to_bits() << 12 >> 12);
    let digits = format!("{}.{fraction:013x}", scale.min(1));
    let exponent = if value == 0.0 { 0 } else { scale.max(1) as i32 - 1023 };
    format!("0x{}p{exponent:+}", without_trailing_zeros(&digits))
}
