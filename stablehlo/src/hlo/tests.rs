use greenroom_model::ErrorKind::{self, InvalidArgument, Unimplemented};
use insta::assert_snapshot;
use prost::Message;

use super::proto::{self, Instruction, IotaGroups, Layout, Literal};
use super::types::{tuple, write_tensor};
use super::{read, write};
use crate::ops::{inline, parse};

const SCALE_AND_SUM: &[u8] = include_bytes!("../../tests/data/scale_and_sum.pb");
const COLLECTIVES: &[u8] = include_bytes!("../../tests/data/collectives.pb");

fn text(bytes: &[u8]) -> String {
    inline(&read(bytes, None).unwrap()).unwrap().to_string()
}

fn shape(text: &str) -> proto::Shape {
    write_tensor(&text.parse().unwrap())
}

fn it(opcode: &str, operand_ids: &[i64], shape: proto::Shape) -> Instruction {
    Instruction {
        opcode: opcode.into(),
        operand_ids: operand_ids.into(),
        shape: Some(shape),
        ..Default::default()
    }
}

/// Computations and instructions have their positions as ids. The last are the entry and the roots.
fn module(computations: Vec<Vec<Instruction>>) -> Vec<u8> {
    let computation = |(id, instructions): (i64, Vec<Instruction>)| {
        let root_id = instructions.len() as i64 - 1;
        let instructions =
            (0..).zip(instructions).map(|(id, it)| Instruction { id, ..it }.encode_to_vec().into());
        let computation =
            proto::Computation { id, root_id, instructions: instructions.collect(), name: "f".into() };
        computation.encode_to_vec().into()
    };
    let entry_id = computations.len() as i64 - 1;
    let computations = (0..).zip(computations).map(computation).collect();
    proto::Module { name: "m".into(), entry_id, computations, ..Default::default() }.encode_to_vec()
}

#[track_caller]
fn assert_refused(bytes: &[u8], kind: ErrorKind, words: &str) {
    let error = crate::cuda_sources(bytes).unwrap_err();
    assert!(error.kind() == kind && error.message().contains(words), "{error:?}");
}

#[test]
fn names_lines_and_aliases_are_kept() {
    assert_snapshot!(text(SCALE_AND_SUM), @r#"
    module "scale_and_sum" replicas 1 partitions 1
    func "main" |%0: f32[4] {name = "x", tf.aliasing_output = 0}, %1: f32[] {name = "by"}| {
      %2: f32[4] = broadcast_in_dim(%1) {broadcast_dimensions = []} at "-":4
      %3: f32[4] = multiply(%0, %2) at "-":5
      %4: f32[] = constant() {value = f32[] [0.0]} at "-":4
      %5: f32[] = reduce(%3, %4) {dimensions = [0]} at "-":8 |%6: f32[], %7: f32[]| {
        %8: f32[] = add(%6, %7) at "-":8
        return %8
      }
      return %3, %5
    }
    "#);
}

#[test]
fn shardys_attributes_become_a_manual_computation() {
    let text = text(COLLECTIVES);
    let lines = text.lines().filter(|line| line.contains("sharding") || line.starts_with("module"));
    let heads = lines.map(|line| line.split(" at ").next().unwrap_or_default());
    assert_snapshot!(Vec::from_iter(heads).join("\n"), @r#"
    module "jit_f" replicas 1 partitions 4
    func "main" |%0: f32[4,8] {name = "a", sdy.sharding = <{2@2}, {2@1}>}, %1: f32[8,3] {name = "b", sdy.sharding = <{}, {}>}| {
      %5: f32[4,8], %6: i16[4,8], %7: f32[4,4], %8: f32[4,32], %9: f32[8,4], %10: f32[4,8], %11: f32[4,6] = sdy.manual_computation(%0, %4) {in_shardings = [<{2@2}, {2@1}>, <{2@1, 2@2}, {}>], manual_axes = axes {2@2, 2@1}, out_shardings = [<{2@2}, {2@1}>, <{2@2}, {2@1}>, <{2@2}, {2@1}>, <{2@2}, {2@1}>, <{2@2}, {2@1}>, <{2@2}, {2@1}>, <{2@2}, {2@1}>]}
    "#);
}

#[test]
fn tuples_shardings_and_the_layouts_of_constants_are_read() {
    let tiled = proto::Sharding {
        kind: 3,
        tiles: vec![2, 2],
        reshape: vec![2, 2],
        transpose: vec![1, 0],
        ..Default::default()
    };
    let sharding = proto::Sharding { kind: 2, parts: vec![tiled, Default::default()], ..Default::default() };
    let pair = tuple(vec![shape("i32[2,2]"), shape("i32[]")]);
    let by_columns = proto::Shape {
        layout: Some(Layout { minor_to_major: vec![0, 1], memory_space: 0 }),
        ..shape("i32[2,3]")
    };
    let literal = Literal {
        shape: by_columns.encode_to_vec().into(),
        s32s: vec![1, 4, 2, 5, 3, 6],
        ..Default::default()
    };
    let bytes = module(vec![vec![
        Instruction { sharding: Some(sharding), ..it("parameter", &[], pair.clone()) },
        Instruction { literal: literal.encode_to_vec().into(), ..it("constant", &[], by_columns) },
        it("tuple", &[1, 0], tuple(vec![shape("i32[2,3]"), pair])),
    ]]);
    assert_snapshot!(text(&bytes), @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: i32[2,2] {name = "", mhlo.sharding = "{devices=[2,2]0,2,1,3}"}, %1: i32[] {name = "", mhlo.sharding = "{replicated}"}| {
      %2: i32[3,2] = constant() {value = i32[3,2] [1, 4, 2, 5, 3, 6]}
      %3: i32[2,3] = transpose(%2) {permutation = [1, 0]}
      return %3, %0, %1
    }
    "#);
}

#[test]
fn an_all_to_all_of_parts_counts_its_replicas() {
    let groups = IotaGroups { size: 2, reshape: vec![2, 2], transpose: vec![1, 0] };
    let bytes = module(vec![vec![
        it("parameter", &[], shape("f32[3]")),
        Instruction {
            iota_groups: Some(groups),
            ..it("all-to-all", &[0, 0], tuple(vec![shape("f32[3]"); 2]))
        },
    ]]);
    assert_snapshot!(text(&bytes), @r#"
    module "m" replicas 4 partitions 1
    func "main" |%0: f32[3] {name = ""}| {
      %1: f32[1,3] = reshape(%0)
      %2: f32[1,3] = reshape(%0)
      %3: f32[2,3] = concatenate(%1, %2) {dimension = 0}
      %4: f32[2,3] = all_to_all(%3) {channel_id = 0, replica_groups = [[0, 2], [1, 3]], split_dimension = 0, concat_dimension = 0}
      %5: f32[1,3] = slice(%4) {start_indices = [0, 0], limit_indices = [1, 3], strides = [1, 1]}
      %6: f32[3] = reshape(%5)
      %7: f32[1,3] = slice(%4) {start_indices = [1, 0], limit_indices = [2, 3], strides = [1, 1]}
      %8: f32[3] = reshape(%7)
      return %6, %8
    }
    "#);
}

#[test]
fn what_is_written_reads_back_with_captured_values_passed_in() {
    let module = parse(
        r#"func "main" |%x: f32[2], %i: i32[]| {
          %two: f32[2] = constant() {value = f32[2] [2.0]}
          %y: f32[2] = while(%x) |%a: f32[2]| {
            %goes_on: bool[] = compare(%i, %i) {compare_type = 3, comparison_direction = 5}
            return %goes_on
          } |%b: f32[2]| {
            %c: f32[2] = case(%i) || {
              %d: f32[2] = multiply(%b, %two) at "a.py":3
              return %d
            }
            return %c
          }
          return %y
        }"#,
    );
    let (_, interface) = crate::import::import(&module, &Default::default()).unwrap();
    assert_snapshot!(text(&write(&module, &interface)), @r#"
    module "main" replicas 1 partitions 1
    func "main" |%0: f32[2] {name = ""}, %1: i32[] {name = ""}| {
      %2: f32[2], %3: i32[] = while(%0, %1) |%4: f32[2], %5: i32[]| {
        %6: bool[] = compare(%5, %5) {comparison_direction = 5, compare_type = 3}
        return %6
      } |%7: f32[2], %8: i32[]| {
        %9: f32[2] = case(%8) || {
          %10: f32[] = constant() {value = f32[] [2.0]}
          %11: f32[2] = broadcast_in_dim(%10) {broadcast_dimensions = []}
          %12: f32[2] = multiply(%7, %11) at "a.py":3
          return %12
        }
        return %9, %8
      }
      return %2
    }
    "#);
}

#[test]
fn what_is_not_supported_is_named_with_its_line() {
    let metadata = Some(proto::Metadata { file: "a.py".into(), line: 7, ..Default::default() });
    let random = Instruction { metadata, ..it("rng", &[], shape("f32[]")) };
    assert_refused(
        &module(vec![vec![random]]),
        Unimplemented,
        "a.py:7: HLO's rng: this operation is not supported",
    );
    let dynamic = proto::Shape { is_dynamic: vec![true], ..shape("f32[4]") };
    assert_refused(&module(vec![vec![it("parameter", &[], dynamic)]]), Unimplemented, "dynamic shapes");
}

#[test]
fn each_limit_is_named() {
    let parameter = |shape| module(vec![vec![it("parameter", &[], shape)]]);
    let nested = (0..61).fold(shape("f32[]"), |inner, _| tuple(vec![inner]));
    assert_refused(&parameter(nested), InvalidArgument, "nest at most 60 deep");
    assert_refused(&parameter(tuple(vec![shape("f32[]"); 65537])), InvalidArgument, "at most 65536 parts");
    let huge = proto::Shape { dims: vec![1 << 45], ..shape("f32[1]") };
    assert_refused(&parameter(huge), InvalidArgument, "at most 17592186044416 elements");
    let long = Instruction { name: "x".repeat(17 << 20), ..it("parameter", &[], shape("f32[]")) };
    assert_refused(&module(vec![vec![long]]), InvalidArgument, "at most 16777216 bytes");

    let calling = |id, times| {
        let call = |operand| Instruction { called_ids: vec![id], ..it("call", &[operand], shape("f32[]")) };
        Vec::from_iter([it("parameter", &[], shape("f32[]"))].into_iter().chain((0..times).map(call)))
    };
    let chain = |length, times| {
        module(Vec::from_iter((-1..length).map(|id| calling(id, if id < 0 { 0 } else { times }))))
    };
    assert_refused(&chain(300, 1), InvalidArgument, "nest at most 256 deep");
    assert_refused(&chain(40, 2), InvalidArgument, "with its calls inlined");
    assert_refused(&module(vec![calling(0, 1)]), InvalidArgument, "no earlier computation");
}

#[test]
fn no_truncation_and_no_changed_byte_breaks_the_compiler() {
    for (bytes, step) in [(SCALE_AND_SUM, 1), (COLLECTIVES, 37)] {
        let changed =
            |(at, change): (usize, u8)| [&bytes[..at], &[bytes[at] ^ change], &bytes[at + 1..]].concat();
        let places = || (0..bytes.len()).step_by(step);
        let changes = places().flat_map(|at| [(at, 1), (at, 0x84)]).map(changed);
        for damaged in changes.chain(places().map(|length| bytes[..length].to_vec())) {
            if let Err(error) = crate::cuda_sources(&damaged) {
                assert!(matches!(error.kind(), InvalidArgument | Unimplemented), "{error}");
            }
        }
    }
}
