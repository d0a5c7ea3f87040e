use insta::assert_snapshot;

use super::{inline, parse};

#[test]
fn the_printed_form_reads_back() {
    let text = r#"module "m" replicas 1 partitions 4
func "main" |%0: c64[8] {sdy.sharding = <{2@2, 2@1}? devices [3, 2, 1, 0]>}, %1: (token, i4[])| {
  %2: f32[2] = constant() {value = f32[2] [0.5, -inf]} at "a.py":3
  %3: f32[2], %4: token = other.thing(%2) {a = [[1, -2], []], b = {c = 1.5, d = bf16}, e = axes {4@1}} |%5: i32[]| {
    other.effect(%5) {value = bf16[] [0x3f80], sharding = <{}, {} unreduced {2@1} only 2>}
    return
  }
  return %0 {name = "x"}, %3
}
"#;
    assert_eq!(parse(text).to_string(), text);
}

#[test]
fn bytecode_keeps_its_names_lines_and_aliases() {
    let module = crate::bytecode::read(include_bytes!("../../tests/data/scale_and_sum.mlirbc")).unwrap();
    assert_snapshot!(module, @r#"
    module "scale_and_sum" replicas 1 partitions 1
    func "main" |%0: f32[4] {tf.aliasing_output = 0, name = "x"}, %1: f32[] {mhlo.memory_kind = "pinned_host", name = "by"}| {
      %2: f32[] = constant() {value = f32[] [0.0]} at "-":7
      %3: f32[4] = broadcast_in_dim(%1) {broadcast_dimensions = []} at "-":4
      %4: f32[4] = multiply(%0, %3) at "-":5
      %5: f32[] = reduce(%4, %2) {dimensions = [0]} at "-":8 |%6: f32[], %7: f32[]| {
        %8: f32[] = add(%6, %7) at "-":8
        return %8
      }
      return %4, %5 {jax.result_info = "sum"}
    }
    "#);
}

#[test]
fn inlining_leaves_no_calls_and_no_tuples() {
    let module = parse(
        r#"func "main" |%pair: (f32[4], token) {mhlo.sharding = "{{devices=[2]0,1}, {replicated}}"}| {
          %x: f32[4] = get_tuple_element(%pair) {index = 0}
          %y: f32[4] = call(%x) {callee = "square"} at "a.py":7
          %z: f32[4] = custom_call(%y) {called_computations = ["square"]}
          %both: (f32[4], (f32[4], token)) = tuple(%z, %pair)
          return %both
        }
        func "square" |%x: f32[4]| {
          %y: f32[4] = multiply(%x, %x)
          return %y
        }"#,
    );
    assert_snapshot!(inline(&module).unwrap(), @r#"
    module "main" replicas 1 partitions 1
    func "main" |%0: f32[4] {mhlo.sharding = "{devices=[2]0,1}"}, %1: token {mhlo.sharding = "{replicated}"}| {
      %2: f32[4] = multiply(%0, %0) at "a.py":7
      %3: f32[4] = custom_call(%2) {called_computations = ["square"]} |%4: f32[4]| {
        %5: f32[4] = multiply(%4, %4)
        return %5
      }
      return %3, %0, %1
    }
    "#);
}

#[test]
fn a_rewrite_reaches_into_regions_and_names_the_operation_that_fails() {
    let module = parse(
        r#"func "main" |%i: i32[], %x: i32[2]| {
          %y: i32[2] = case(%i) || {
            %n: i32[2] = negate(%x) at "a.py":2
            return %n
          }
          return %y
        }"#,
    );
    let rewritten = module.clone().rewrite(|builder, op| match op.kind() {
        "negate" => Ok(Some(vec![builder.with_bits("multiply", op.operands[0], u64::MAX)?])),
        _ => Ok(None),
    });
    assert_snapshot!(rewritten.unwrap(), @r#"
    module "main" replicas 1 partitions 1
    func "main" |%0: i32[], %1: i32[2]| {
      %2: i32[2] = case(%0) || {
        %3: i32[2] = constant() {value = i32[2] [-1]} at "a.py":2
        %4: i32[2] = multiply(%1, %3) at "a.py":2
        return %4
      }
      return %2
    }
    "#);
    let error = module.rewrite(|_, _| Err(unsupported!("no"))).unwrap_err();
    assert_eq!(error.message(), "a.py:2: stablehlo.negate: no");
}
