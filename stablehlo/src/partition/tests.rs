use std::collections::HashSet;

use greenroom_model::ErrorKind::{InvalidArgument, Unimplemented};
use insta::assert_snapshot;

use super::mesh::{Tiling, count, piece_at};
use super::reshard::{Step, plan};
use super::{annotations, hlo_sharding, partition};
use crate::ops::{Axis, Module, inline, parse};

/// The module of a function with this text, on four partitions.
fn module(function: &str) -> Module {
    inline(&parse(&format!("module \"m\" partitions 4 func \"main\" {function}"))).unwrap()
}

/// The partitioned program, which must be one that imports.
fn partitioned(function: &str) -> String {
    let module = partition(module(function), &[]).unwrap();
    crate::import::import(&module, &crate::Options::default()).unwrap();
    module.to_string()
}

fn refusal(function: &str) -> String {
    partition(module(function), &[]).unwrap_err().message().into()
}

#[test]
fn a_sum_over_a_cut_dimension_is_scattered_where_the_result_is_cut() {
    let text = partitioned(
        "|%x: f32[8, 16] {sdy.sharding = <{}, {4@1}>}, %w: f32[16, 4] {sdy.sharding = <{4@1}, {}>}| {
          %y: f32[8, 4] = dot(%x, %w)
          %z: f32[8, 4] = tanh(%y)
          return %z {sdy.sharding = <{4@1}, {}>}
        }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[8,4] {sdy.sharding = <{}, {4@1}>}, %1: f32[4,4] {sdy.sharding = <{4@1}, {}>}| {
      %2: u32[] = partition_id()
      %3: f32[8,4] = dot(%0, %1)
      %4: f32[2,4] = reduce_scatter(%3) {scatter_dimension = 0, replica_groups = axes {4@1}, channel_id = 1} |%5: f32[], %6: f32[]| {
        %7: f32[] = add(%5, %6)
        return %7
      }
      %8: f32[2,4] = tanh(%4)
      return %8 {sdy.sharding = <{4@1}, {}>}
    }
    "#);
}

#[test]
fn a_product_gathers_its_weights_and_keeps_the_batch_cut() {
    let text = partitioned(
        "|%x: f32[64, 8] {sdy.sharding = <{4@1}, {}>}, %w: f32[8, 8] {sdy.sharding = <{4@1}, {}>}| {
          %y: f32[64, 8] = dot(%x, %w)
          return %y
        }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[16,8] {sdy.sharding = <{4@1}, {}>}, %1: f32[2,8] {sdy.sharding = <{4@1}, {}>}| {
      %2: u32[] = partition_id()
      %3: f32[8,8] = all_gather(%1) {all_gather_dim = 0, replica_groups = axes {4@1}, channel_id = 1}
      %4: f32[16,8] = dot(%0, %3)
      return %4 {sdy.sharding = <{4@1}, {}>}
    }
    "#);
}

#[test]
fn a_constraint_reaches_back_to_an_iota_and_on_to_the_result() {
    let text = partitioned(
        "|| {
          %i: i32[8] = iota() {iota_dimension = 0}
          %n: i32[8] = negate(%i)
          %c: i32[8] = sdy.sharding_constraint(%n) {sharding = <{2@2}>}
          return %c
        }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" || {
      %0: u32[] = partition_id()
      %1: i32[8] = iota() {iota_dimension = 0}
      %2: i64[4] = iota() {iota_dimension = 0}
      %3: u32[] = constant() {value = u32[] [2]}
      %4: u32[] = divide(%0, %3)
      %5: i64[] = convert(%4)
      %6: i64[] = constant() {value = i64[] [4]}
      %7: i64[] = multiply(%5, %6)
      %8: i64[4] = broadcast_in_dim(%7) {broadcast_dimensions = []}
      %9: i64[4] = add(%2, %8)
      %10: i32[4] = convert(%9)
      %11: i32[4] = negate(%10)
      return %11 {sdy.sharding = <{2@2}>}
    }
    "#);
}

#[test]
fn a_reshape_cuts_an_axis_in_two_and_a_result_has_only_whole_axes() {
    let text = partitioned(
        "|%x: f32[8] {sdy.sharding = <{4@1}>}| {
          %y: f32[2, 4] = reshape(%x)
          %z: f32[4, 2] = transpose(%y) {permutation = [1, 0]}
          return %z
        }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[2] {sdy.sharding = <{4@1}>}| {
      %1: u32[] = partition_id()
      %2: f32[1,2] = reshape(%0)
      %3: f32[2,1] = transpose(%2) {permutation = [1, 0]}
      %4: f32[4,1] = all_gather(%3) {all_gather_dim = 0, replica_groups = axes {2@1}, channel_id = 1}
      %5: f32[4,2] = all_gather(%4) {all_gather_dim = 1, replica_groups = axes {2@2}, channel_id = 1}
      return %5 {sdy.sharding = <{}, {}>}
    }
    "#);
}

#[test]
fn a_slice_along_a_cut_dimension_runs_between_two_all_to_alls() {
    let text = partitioned(
        "|%x: f32[8, 24] {sdy.sharding = <{}, {4@1}>}| {
          %y: f32[8, 8] = slice(%x) {start_indices = [0, 8], limit_indices = [8, 16], strides = [1, 1]}
          return %y
        }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[8,6] {sdy.sharding = <{}, {4@1}>}| {
      %1: u32[] = partition_id()
      %2: f32[2,24] = all_to_all(%0) {concat_dimension = 1, split_dimension = 0, split_count = 4, replica_groups = axes {4@1}, channel_id = 1}
      %3: f32[2,8] = slice(%2) {start_indices = [0, 8], limit_indices = [2, 16], strides = [1, 1]}
      %4: f32[8,2] = all_to_all(%3) {concat_dimension = 0, split_dimension = 1, split_count = 4, replica_groups = axes {4@1}, channel_id = 1}
      return %4 {sdy.sharding = <{}, {4@1}>}
    }
    "#);
}

#[test]
fn a_group_passes_a_sharding_on_and_a_barrier_stops_it() {
    let text = partitioned(
        "|%x: f32[8] {sdy.sharding = <{4@1}>}| {
          %ones: f32[8] = constant() {value = f32[8] [1.0]}
          sdy.sharding_group(%x) {group_id = 0}
          sdy.sharding_group(%ones) {group_id = 0}
          %y: f32[8] = sdy.propagation_barrier(%x) {allowed_direction = 0}
          return %ones, %y
        }",
    );
    let results = text.lines().rfind(|line| line.contains("return")).unwrap();
    assert!(
        results.contains("{sdy.sharding = <{4@1}>}, ") && results.ends_with("{sdy.sharding = <{}>}"),
        "{text}"
    );
}

#[test]
fn what_lies_past_the_end_of_an_uneven_piece_is_masked() {
    let text = partitioned(
        "|%x: f32[6] {sdy.sharding = <{4@1}>}, %low: f32[]| {
          %y: f32[] = reduce(%x, %low) {dimensions = [0]} |%a: f32[], %b: f32[]| {
            %c: f32[] = maximum(%a, %b)
            return %c
          }
          return %y
        }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[2] {sdy.sharding = <{4@1}>}, %1: f32[] {sdy.sharding = <>}| {
      %2: u32[] = partition_id()
      %3: i64[2] = iota() {iota_dimension = 0}
      %4: i64[] = convert(%2)
      %5: i64[] = constant() {value = i64[] [2]}
      %6: i64[] = multiply(%4, %5)
      %7: i64[2] = broadcast_in_dim(%6) {broadcast_dimensions = []}
      %8: i64[2] = add(%3, %7)
      %9: i64[2] = constant() {value = i64[2] [6]}
      %10: bool[2] = compare(%8, %9) {compare_type = 0, comparison_direction = 5}
      %11: f32[2] = broadcast_in_dim(%1) {broadcast_dimensions = []}
      %12: f32[2] = select(%10, %0, %11)
      %13: f32[] = reduce(%12, %1) {dimensions = [0]} |%14: f32[], %15: f32[]| {
        %16: f32[] = maximum(%14, %15)
        return %16
      }
      %17: f32[] = all_reduce(%13) {replica_groups = axes {4@1}, channel_id = 1} |%18: f32[], %19: f32[]| {
        %20: f32[] = maximum(%18, %19)
        return %20
      }
      return %17 {sdy.sharding = <>}
    }
    "#);
}

#[test]
fn an_operation_with_no_rule_gathers_and_one_on_a_single_device_shares_its_result() {
    let text = partitioned(
        r#"|%x: f32[8] {mhlo.sharding = "{devices=[4]<=[4]}"}| {
          %y: f32[8] = custom_call(%x) {call_target_name = "f", has_side_effect = 1, mhlo.sharding = "{maximal device=2}"}
          return %y
        }"#,
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[2] {sdy.sharding = <{4@1}>}| {
      %1: u32[] = partition_id()
      %2: f32[8] = all_gather(%0) {all_gather_dim = 0, replica_groups = axes {4@1}, channel_id = 1}
      %3: u32[] = constant() {value = u32[] [2]}
      %4: bool[] = compare(%1, %3) {compare_type = 0, comparison_direction = 0}
      %5: f32[8] = if(%4) || {
        %6: f32[8] = custom_call(%2) {call_target_name = "f", has_side_effect = 1}
        return %6
      } || {
        %7: f32[8] = constant() {value = f32[8] [0.0]}
        return %7
      }
      %8: f32[8] = collective_broadcast(%5) {replica_groups = [[2, 0, 1, 3]], channel_id = 1}
      return %8 {sdy.sharding = <{}>}
    }
    "#);
}

#[test]
fn a_loop_carries_pieces_and_partial_sums() {
    let text = partitioned(
        "|%x: f32[8] {sdy.sharding = <{2@2} unreduced {2@1}>}, %go: bool[]| {
          %y: f32[8] = while(%x) |%a: f32[8]| { return %go } |%b: f32[8]| {
            %c: f32[8] = add(%b, %b)
            %d: f32[8] = sdy.sharding_constraint(%c) {sharding = <{2@2} unreduced {2@1}>}
            return %d
          }
          return %y
        }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[4] {sdy.sharding = <{2@2} unreduced {2@1}>}, %1: bool[] {sdy.sharding = <>}| {
      %2: u32[] = partition_id()
      %3: f32[4] = while(%0) |%4: f32[4]| {
        return %1
      } |%5: f32[4]| {
        %6: f32[4] = add(%5, %5)
        return %6
      }
      %7: f32[4] = all_reduce(%3) {replica_groups = axes {2@1}, channel_id = 1} |%8: f32[], %9: f32[]| {
        %10: f32[] = add(%8, %9)
        return %10
      }
      return %7 {sdy.sharding = <{2@2}>}
    }
    "#);
}

#[test]
fn another_order_of_devices_costs_one_permutation() {
    let text = partitioned(
        "|%x: f32[8] {sdy.sharding = <{4@1} devices [1, 2, 3, 0]>}| { return %x {sdy.sharding = <{4@1}>} }",
    );
    assert_snapshot!(text, @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[2] {sdy.sharding = <{4@1} devices [1, 2, 3, 0]>}| {
      %1: u32[] = partition_id()
      %2: u32[4] = constant() {value = u32[4] [3, 0, 1, 2]}
      %3: u32[1] = dynamic_slice(%2, %1) {slice_sizes = [1]}
      %4: u32[] = reshape(%3)
      %5: f32[2] = collective_permute(%0) {source_target_pairs = [[0, 3], [1, 0], [2, 1], [3, 2]], channel_id = 1}
      return %5 {sdy.sharding = <{4@1}>}
    }
    "#);
}

const PARTLY_MANUAL: &str = "|%x: f32[8, 8] {sdy.sharding = <{2@2}, {2@1}>}| {
  %y: f32[8, 8] = sdy.manual_computation(%x)
      {in_shardings = [<{2@2}?, {}?>], out_shardings = [<{2@2}?, {}?>], manual_axes = axes {2@2}} |%a: f32[4, 8]| {
    %b: f32[4, 8] = reverse(%a) {dimensions = [0]}
    return %b
  }
  return %y
}";

#[test]
fn a_manual_region_is_put_in_line_and_its_free_axes_are_partitioned() {
    assert_snapshot!(annotations::normalize(module(PARTLY_MANUAL)).unwrap(), @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[8,8] {sdy.sharding = <{2@2}, {2@1}>}| {
      %1: f32[8,8] = sdy.sharding_constraint(%0) {sharding = <{2@2}?, {}? replicated {2@2}>}
      %2: f32[4,8] = mesh.to_local(%1) {sharding = <{2@2}?, {}? replicated {2@2}>, manual_axes = axes {2@2}}
      %3: f32[4,8] = reverse(%2) {dimensions = [0]}
      %4: f32[8,8] = mesh.to_global(%3) {sharding = <{2@2}?, {}? replicated {2@2}>, manual_axes = axes {2@2}}
      return %4
    }
    "#);
    assert_snapshot!(partitioned(PARTLY_MANUAL), @r#"
    module "m" replicas 1 partitions 4
    func "main" |%0: f32[4,4] {sdy.sharding = <{2@2}, {2@1}>}| {
      %1: u32[] = partition_id()
      %2: f32[4,4] = reverse(%0) {dimensions = [0]}
      return %2 {sdy.sharding = <{2@2}, {2@1}>}
    }
    "#);
}

#[test]
fn shardings_are_read_as_xla_prints_them() {
    let read = |text| match hlo_sharding::parse(text, 8) {
        Ok(parsed) => format!(
            "{} manual {:?}\n",
            parsed.sharding,
            Vec::from_iter(parsed.manual.iter().map(Axis::to_string))
        ),
        Err(error) => format!("{}\n", error.message()),
    };
    let texts = [
        "{devices=[2,1,4]<=[4,2]T(1,0) last_tile_dim_replicate}",
        "{devices=[4,2]0,4,2,6,1,5,3,7 metadata={op_name=\"x\"}}",
        "{devices=[8]7,6,5,4,3,2,1,0}",
        "{devices=[2,2,2]<=[8] last_tile_dims={manual, unreduced}}",
        "{manual}",
        "{maximal device=8}",
        "{devices=[4]<=[4]}",
        "{devices=[8]0,0,1,2,3,4,5,6}",
        "{devices=[8]<=[2,4]T(0,0)}",
    ];
    assert_snapshot!(texts.map(read).concat(), @r#"
    <{2@1}, {}> manual []
    <{2@1, 2@2}, {2@4}> manual []
    <{8@1} devices [7, 6, 5, 4, 3, 2, 1, 0]> manual []
    <{2@4} unreduced {2@1}> manual ["2@2"]
    <> manual ["8@1"]
    the sharding {maximal device=8}: it must name one of 8 partitions
    the sharding {devices=[4]<=[4]}: it is not for the module's 8 partitions
    the sharding {devices=[8]0,0,1,2,3,4,5,6}: a mesh must list each of 8 partitions once
    the sharding {devices=[8]<=[2,4]T(0,0)}: its transposition is malformed
    "#);
}

#[test]
fn a_sharding_that_does_not_fit_is_refused_with_its_line() {
    let constrained = |sharding: &str| {
        refusal(&format!(
            "|%x: f32[8]| {{ %y: f32[8] = sdy.reshard(%x) {{sharding = {sharding}}} at \"a.py\":3 return %y }}"
        ))
    };
    assert_eq!(
        constrained("<{2@1, 4@1}>"),
        "a.py:3: sdy.sharding_constraint: the axes of a sharding overlap"
    );
    assert!(constrained("<{2@1}, {2@2}>").ends_with("a sharding has another rank than its array"));
    assert!(
        refusal(&PARTLY_MANUAL.replace("f32[4, 8]", "f32[2, 8]"))
            .contains("do not cut f32[8,8] into f32[2,8]")
    );
}

/// Every tiling of a matrix over some axes.
fn tilings(axes: &[Axis]) -> Vec<Tiling> {
    let Some((&axis, others)) = axes.split_last() else { return vec![Tiling::whole(2)] };
    let mut all = Vec::new();
    for tiling in tilings(others) {
        for (dim, at) in (0..2).flat_map(|dim| (0..=tiling.dims[dim].len()).map(move |at| (dim, at))) {
            let mut cut = tiling.clone();
            cut.dims[dim].insert(at, axis);
            all.push(cut);
        }
        all.push(Tiling { unreduced: [&tiling.unreduced[..], &[axis]].concat(), ..tiling.clone() });
        all.push(tiling);
    }
    all
}

/// Whether each device's piece of `fine` lies where cutting its piece of `coarse` along `axes` puts it.
fn nests(size: usize, coarse: &[Axis], axes: &[Axis], fine: &[Axis]) -> bool {
    let (large, small) = (size.div_ceil(count(coarse)), size.div_ceil(count(fine)));
    let is_placed = |place| {
        piece_at(coarse, place) * large + piece_at(axes, place) * small == piece_at(fine, place) * small
    };
    small == large.div_ceil(count(axes)) && (0..12).all(is_placed)
}

#[test]
fn every_tiling_reaches_every_other_by_steps_that_keep_each_element_in_its_place() {
    let all =
        tilings(&[Axis { stride: 1, size: 2 }, Axis { stride: 2, size: 3 }, Axis { stride: 6, size: 2 }]);
    let mut kinds = HashSet::new();
    for (dims, from, to) in [[12, 12], [10, 7]]
        .into_iter()
        .flat_map(|dims| all.iter().map(move |from| (dims, from)))
        .flat_map(|(dims, from)| all.iter().map(move |to| (dims, from, to)))
    {
        let mut before = from.clone();
        for (step, after) in plan(&dims, from, to) {
            let cuts = |dim: usize, axes| nests(dims[dim], &before.dims[dim], axes, &after.dims[dim]);
            let joins = |dim: usize, axes| nests(dims[dim], &after.dims[dim], axes, &before.dims[dim]);
            let were_summed = |axes: &[Axis]| axes.iter().all(|axis| before.unreduced.contains(axis));
            let were_free = |axes: &[Axis]| axes.iter().all(|&axis| !before.uses(axis));
            let is_sound = match &step {
                Step::Slice { dim, axes } => cuts(*dim, axes) && were_free(axes),
                Step::ReduceScatter { dim, axes } => cuts(*dim, axes) && were_summed(axes),
                Step::AllReduce(axes) => were_summed(axes),
                Step::AllToAll { from, to, axes } => joins(*from, axes) && cuts(*to, axes),
                Step::Permute => before.counts() == after.counts() && before.unreduced == after.unreduced,
                Step::AllGather { dim, axes } | Step::Embed { dim, axes } => joins(*dim, axes),
                Step::Unreduce(axes) => were_free(axes),
            };
            assert!(is_sound, "{dims:?} from {from:?} to {to:?}: {step:?} gives {after:?}");
            kinds.insert(std::mem::discriminant(&step));
            before = after;
        }
        assert_eq!(before, *to);
    }
    assert_eq!(kinds.len(), 8);
}

#[test]
fn no_wrong_size_or_attribute_breaks_the_partitioner() {
    let module = crate::bytecode::read(include_bytes!("../../tests/data/checked/partitioned.mlirbc"));
    let (text, mut refusals) = (inline(&module.unwrap()).unwrap().to_string(), 0);
    // The lone digits in lists and attributes. Those of types, values and axes have other neighbours.
    let is_number = |&at: &usize| {
        matches!(&text.as_bytes()[at - 1..=at + 1], [b'[' | b',' | b' ', b'0'..=b'9', b']' | b',' | b'}'])
    };
    for (at, digit) in
        (1..text.len() - 1).filter(is_number).zip(["0", "1", "3", "7", "2"].into_iter().cycle())
    {
        if let Err(error) = partition(parse(&[&text[..at], digit, &text[at + 1..]].concat()), &[]) {
            assert!(matches!(error.kind(), InvalidArgument | Unimplemented), "{error}");
            refusals += 1;
        }
    }
    assert!(refusals > 0);
}
