//! Expands `hardware/forms.txt` into kernels, operands and the rules by which results are compared.
//!
//! A kernel runs one case in each thread. Its operands and its results are 8-byte slots, ordered by
//! warp, then by operand, then by lane.

use super::digest;
use super::harness::{Call, in_out, input, output};
use super::operands::{EDGES, Kind, Type};
use greenroom_ptx::Module;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::fmt::Write;

pub const WARPS: usize = 64;
pub const CASES: usize = WARPS * 32;
pub const HEADER: &str = ".version 8.7\n.target sm_90\n.address_size 64\n";
/// A recording keeps one in this many answers of an approximate form.
const SAMPLING: usize = 61;

pub struct Form {
    /// The instructions, with their placeholders.
    pub text: String,
    /// For an approximate form: the relative and the absolute error allowed.
    pub bounds: Option<(f64, f64)>,
    pub operands: Vec<Type>,
    pub results: Vec<Type>,
    body: String,
}

pub fn forms() -> Vec<Form> {
    let (list, mut forms) = (include_str!("../hardware/forms.txt"), Vec::new());
    for line in list.lines().filter(|it| !it.is_empty() && !it.starts_with("//")) {
        let (settings, text) = line.split_once(":: ").expect(line);
        let (mut texts, mut bounds) = (alternatives(text), None::<(f64, f64)>);
        for (names, values) in settings.split_whitespace().map(|it| it.split_once('=').expect(line)) {
            match names {
                "rel" => bounds.get_or_insert_default().0 = values.parse::<f64>().unwrap().exp2(),
                "abs" => bounds.get_or_insert_default().1 = values.parse::<f64>().unwrap().exp2(),
                _ => {
                    texts = texts
                        .iter()
                        .flat_map(|text| values.split('|').map(|it| substitute(text, names, it)))
                        .collect()
                }
            }
        }
        forms.extend(texts.into_iter().map(|text| Form::new(text, bounds)));
    }
    forms
}

fn alternatives(text: &str) -> Vec<String> {
    let Some((before, rest)) = text.split_once('(') else { return vec![text.to_owned()] };
    let (choices, after) = rest.split_once(')').expect(text);
    choices
        .split('|')
        .flat_map(|choice| {
            alternatives(after).into_iter().map(move |after| format!("{before}{choice}{after}"))
        })
        .collect()
}

fn substitute(text: &str, names: &str, values: &str) -> String {
    names
        .split(',')
        .zip(values.split(','))
        .fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
}

impl Form {
    fn new(text: String, bounds: Option<(f64, f64)>) -> Self {
        let mut form = Self {
            text: text.clone(),
            bounds,
            operands: Vec::new(),
            results: Vec::new(),
            body: String::new(),
        };
        let (mut middle, mut end, mut rest) = (String::new(), String::new(), &text[..]);
        while let Some(at) = rest.find(['$', '#', '&', '^', '%']) {
            middle += &rest[..at];
            let len = rest[at + 1..].find(|it: char| !it.is_alphanumeric() && it != '*').unwrap();
            let (sigil, word) = (&rest[at..=at], &rest[at + 1..][..len]);
            let (name, count) =
                word.split_once('*').map_or((word, 1), |(name, count)| (name, count.parse().unwrap()));
            let items: Vec<_> = (0..count).map(|nth| form.placeholder(sigil, name, nth, &mut end)).collect();
            middle += &if "&^".contains(sigil) { items[0].clone() } else { items.join(", ") };
            rest = &rest[at + 1 + len..];
        }
        form.body += &format!("{middle}{rest}\n{end}");
        form
    }

    /// Declares and loads an operand, or arranges for a result to be stored, and gives its name.
    fn placeholder(&mut self, sigil: &str, name: &str, nth: usize, end: &mut String) -> String {
        if sigil == "%" {
            return if nth == 0 {
                format!("%{name}")
            } else {
                format!("%{}{}", &name[..1], name[1..].parse::<usize>().unwrap() + nth)
            };
        }
        let (is_result, mut ty) = ("#^".contains(sigil), Type::parse(name));
        let (list, base) = if is_result { (&mut self.results, "%out") } else { (&mut self.operands, "%in") };
        let (register, offset) = (format!("{base}_{}", list.len()), list.len() * 256);
        if "&^".contains(sigil) {
            ty.register_bits = 64;
            list.push(ty);
            return format!("{base}_warp+{offset}");
        }
        list.push(ty);
        let (slot, bits) = (format!("[{base}+{offset}]"), ty.register_bits);
        let declared = if bits == 1 { "pred".to_owned() } else { format!("b{bits}") };
        writeln!(self.body, ".reg .{declared} {register};").unwrap();
        match (is_result, bits) {
            (false, 1) => {
                writeln!(self.body, "ld.global.b64 %flag, {slot}; setp.gt.s64 {register}, %flag, 0;")
            }
            (false, _) => writeln!(self.body, "ld.global.b{bits} {register}, {slot};"),
            (true, 1) => writeln!(end, "selp.b64 %flag, 1, 0, {register}; st.global.b64 {slot}, %flag;"),
            (true, _) => writeln!(end, "st.global.b{bits} {slot}, {register};"),
        }
        .unwrap();
        register
    }

    /// The kernel, to be launched in `WARPS` blocks of 32 threads.
    pub fn kernel(&self, name: &str) -> String {
        let (operand_bytes, result_bytes, body) =
            (self.operands.len() * 256, self.results.len() * 256, &self.body);
        format!(
            ".visible .entry {name}(.param .u64 operands, .param .u64 results, .param .u64 slots) {{
            .reg .b32 %a<24>, %lane, %warp, %cell;
            .reg .b64 %w<4>, %in, %in_warp, %out, %out_warp, %slot, %flag;
            .shared .align 16 .b8 cells[512];
            mov.u32 %lane, %tid.x; mov.u32 %warp, %ctaid.x;
            ld.param.u64 %in, [operands]; ld.param.u64 %out, [results]; ld.param.u64 %slot, [slots];
            mad.wide.u32 %in_warp, %warp, {operand_bytes}, %in; mad.wide.u32 %in, %lane, 8, %in_warp;
            mad.wide.u32 %out_warp, %warp, {result_bytes}, %out; mad.wide.u32 %out, %lane, 8, %out_warp;
            mad.wide.u32 %slot, %warp, 512, %slot; mad.wide.u32 %slot, %lane, 16, %slot;
            mov.u32 %cell, cells; mad.lo.u32 %cell, %lane, 16, %cell;
            {body}ret;\n}}\n"
        )
    }

    /// Every pair of edge values for the first two operands, then random values. A matrix gets
    /// few edge values, because one NaN hides a whole row.
    pub fn operand_values(&self) -> Vec<u64> {
        let mut rng = ChaCha8Rng::seed_from_u64(digest(self.text.as_bytes()));
        let edge_warps = if self.text.contains("mma") { 2 } else { EDGES };
        let mut slots = Vec::new();
        for warp in 0..WARPS {
            for (operand, ty) in self.operands.iter().enumerate() {
                slots.extend((0..32).map(|lane| {
                    (0..64).step_by(ty.bits as usize).fold(0, |slot, shift| {
                        let value = match (operand, shift) {
                            _ if warp >= edge_warps => ty.random(warp, &mut rng),
                            (0 | 1, 0) => ty.edge([lane, warp][operand]),
                            _ => ty.edge(rng.next_u32() as usize % EDGES),
                        };
                        slot | value << shift
                    })
                }));
            }
        }
        slots
    }

    pub fn simulate(&self) -> Vec<u64> {
        let module = Module::parse(&format!("{HEADER}{}", self.kernel("form")))
            .unwrap_or_else(|it| panic!("{}: {it}", self.text));
        let args = [
            input(&self.operand_values()),
            in_out(&vec![0u64; CASES * self.results.len()]),
            output::<u128>(CASES),
        ];
        let mut call = Call::new(&module, "form", WARPS as u32, 32, args);
        call.try_run().unwrap_or_else(|fault| panic!("{}: {fault}", self.text));
        call.values(1).to_vec()
    }

    fn result_type(&self, index: usize) -> Type {
        self.results[index / 32 % self.results.len()]
    }

    /// Whether two values of result slot `index` agree.
    pub fn agree(&self, index: usize, ours: u64, theirs: u64) -> bool {
        let (Some((relative, absolute)), ty) = (self.bounds, self.result_type(index)) else {
            return self.comparable(index, ours) == self.comparable(index, theirs);
        };
        (0..ty.register_bits).step_by(ty.bits as usize).all(|shift| {
            let (a, b) = (ty.float(ours >> shift), ty.float(theirs >> shift));
            a == b
                || a.is_nan() && b.is_nan()
                || a.is_finite() && (a - b).abs() <= absolute.max(relative * a.abs())
        })
    }

    /// Which operand's payload an `f64` NaN takes is up to the assembler, so all are one here.
    fn comparable(&self, index: usize, value: u64) -> u64 {
        let is_nan = self.result_type(index).kind == Kind::Float(52) && f64::from_bits(value).is_nan();
        if is_nan { !0 } else { value }
    }

    /// What is recorded of the answers: a digest of them all, or if they are approximate, a sample.
    pub fn recording(&self, answers: &[u64]) -> Vec<u64> {
        if self.bounds.is_some() {
            return answers.iter().copied().step_by(SAMPLING).collect();
        }
        let exact: Vec<u64> =
            answers.iter().enumerate().map(|(index, &it)| self.comparable(index, it)).collect();
        vec![digest(bytemuck::cast_slice(&exact)) >> 24]
    }

    pub fn matches_recording(&self, recorded: &[u64]) -> bool {
        let ours = self.recording(&self.simulate());
        let is_close = |(nth, (&ours, &theirs))| self.agree(nth * SAMPLING, ours, theirs);
        ours == recorded
            || self.bounds.is_some()
                && ours.len() == recorded.len()
                && ours.iter().zip(recorded).enumerate().all(is_close)
    }

    /// The name of its line in a recording.
    pub fn key(&self) -> String {
        format!("{:08x}", digest(self.text.as_bytes()) >> 32)
    }
}
