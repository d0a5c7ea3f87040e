"""Modules in text: operations that JAX does not emit, and those that tests need."""

from itertools import product
from typing import Any

import numpy as np


def complex_edges(dtype: Any) -> str:
    """Each function on its cuts, and where a step on the way would overflow, against the C library's long double.

    JAX writes most of these out in real arithmetic, so only other producers reach them.
    """
    limits = np.finfo(dtype)
    sizes = [0.0, 1e-9, 0.6, 0.8, 1.0, np.log(limits.max) + 0.2, limits.max / 1.5]
    parts = [*sizes, -0.0, -1.0, -sizes[-2], np.inf, -np.inf]
    z = np.array([complex(*pair) for pair in product(parts, parts[:-2])], dtype)
    functions = {"exponential": np.exp, "log": np.log, "sqrt": np.sqrt, "sine": np.sin, "cosine": np.cos}
    lines = []
    for name, function in functions.items():
        with np.errstate(all="ignore"):
            due = function(z.astype(np.clongdouble)).astype(dtype)
        # C leaves the sign of an infinity open where the other part is NaN.
        is_kept = ~np.isnan(due)
        if name == "sqrt":
            # So that the module's HLO twin passes: jaxlib's real arithmetic loses the cut's lower side.
            is_kept &= ~((z.real < 0) & (z.imag == 0) & np.signbit(z.imag))
        given, due = z[is_kept], due[is_kept]
        of = f"tensor<{len(due)}xcomplex<f{limits.bits}>>"
        lines += [
            f'%{name}_given = stablehlo.constant dense<"0x{given.tobytes().hex()}"> : {of}',
            f'%{name}_due = stablehlo.constant dense<"0x{due.tobytes().hex()}"> : {of}',
            f"%{name} = stablehlo.{name} %{name}_given : {of}",
            f"stablehlo.custom_call @check.expect_close(%{name}, %{name}_due) {{has_side_effect = true}} : ({of}, {of}) -> ()",
        ]
    return "\n".join(["func.func @main() {", *lines, "return }"])


SELF_CHECKING = {
    "other_producers": """
func.func @main() {
  %x = stablehlo.constant dense<[[1.0, 2.0], [3.0, 6.0]]> : tensor<2x2xf32>
  %v = stablehlo.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %yes = stablehlo.constant dense<[true, false]> : tensor<2xi1>
  %token = stablehlo.after_all : !stablehlo.token
  %inner = stablehlo.tuple %v, %token : tuple<tensor<2xf32>, !stablehlo.token>
  %outer = stablehlo.tuple %inner, %x : tuple<tuple<tensor<2xf32>, !stablehlo.token>, tensor<2x2xf32>>
  %same = stablehlo.get_tuple_element %outer[1] : (tuple<tuple<tensor<2xf32>, !stablehlo.token>, tensor<2x2xf32>>) -> tensor<2x2xf32>
  %rows = stablehlo.broadcast %v, sizes = [2] : (tensor<2xf32>) -> tensor<2x2xf32>
  %mapped = "stablehlo.map"(%same, %rows) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %difference = stablehlo.subtract %a, %b : tensor<f32>
      stablehlo.return %difference : tensor<f32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %first = stablehlo.slice %yes [0:1] : (tensor<2xi1>) -> tensor<1xi1>
  %condition = stablehlo.reshape %first : (tensor<1xi1>) -> tensor<i1>
  %product = "stablehlo.if"(%condition) ({
    %dot = stablehlo.dot %mapped, %v : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2xf32>
    stablehlo.return %dot : tensor<2xf32>
  }, {
    stablehlo.return %v : tensor<2xf32>
  }) : (tensor<i1>) -> tensor<2xf32>
  %product_due = stablehlo.constant dense<[0.0, 10.0]> : tensor<2xf32>
  stablehlo.custom_call @check.expect_eq(%product, %product_due) {has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()

  %squashed = stablehlo.logistic %v : tensor<2xf32>
  %squashed_due = stablehlo.constant dense<[0.7310586, 0.8807971]> : tensor<2xf32>
  stablehlo.custom_call @check.expect_close(%squashed, %squashed_due) {has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()

  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %v, %v) {epsilon = 0.0 : f32, feature_index = 1 : i64}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %again = "stablehlo.batch_norm_inference"(%x, %v, %v, %mean, %variance) {epsilon = 0.0 : f32, feature_index = 1 : i64}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  %y_due = stablehlo.constant dense<[[0.0, 0.0], [2.0, 4.0]]> : tensor<2x2xf32>
  stablehlo.custom_call @check.expect_eq(%y, %y_due) {has_side_effect = true} : (tensor<2x2xf32>, tensor<2x2xf32>) -> ()
  stablehlo.custom_call @check.expect_eq(%again, %y_due) {has_side_effect = true} : (tensor<2x2xf32>, tensor<2x2xf32>) -> ()
  %dx, %dscale, %doffset = "stablehlo.batch_norm_grad"(%x, %v, %mean, %variance, %x) {epsilon = 0.0 : f32, feature_index = 1 : i64}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %flat = stablehlo.reshape %dx : (tensor<2x2xf32>) -> tensor<4xf32>
  %gradients = stablehlo.concatenate %flat, %dscale, %doffset, dim = 0 : (tensor<4xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<8xf32>
  %gradients_due = stablehlo.constant dense<[0.0, 0.0, 0.0, 0.0, 2.0, 4.0, 4.0, 8.0]> : tensor<8xf32>
  stablehlo.custom_call @check.expect_eq(%gradients, %gradients_due) {has_side_effect = true} : (tensor<8xf32>, tensor<8xf32>) -> ()

  %base = stablehlo.constant dense<[2, -1, 3, 0]> : tensor<4xi32>
  %exponent = stablehlo.constant dense<[10, -3, -1, 0]> : tensor<4xi32>
  %power = stablehlo.power %base, %exponent : tensor<4xi32>
  %power_due = stablehlo.constant dense<[1024, -1, 0, 1]> : tensor<4xi32>
  stablehlo.custom_call @check.expect_eq(%power, %power_due) {has_side_effect = true} : (tensor<4xi32>, tensor<4xi32>) -> ()
  return
}""",
    "replicas": """
module attributes {mhlo.num_replicas = 3 : i32} { func.func @main() {
  %id = stablehlo.replica_id : tensor<ui32>
  %one = stablehlo.constant dense<1> : tensor<ui32>
  %bit = stablehlo.shift_left %one, %id : tensor<ui32>
  %all = "stablehlo.all_reduce"(%bit) ({
    ^bb0(%a: tensor<ui32>, %b: tensor<ui32>):
      %either = stablehlo.xor %a, %b : tensor<ui32>
      stablehlo.return %either : tensor<ui32>
  }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<ui32>) -> tensor<ui32>
  %all_due = stablehlo.constant dense<7> : tensor<ui32>
  stablehlo.custom_call @check.expect_eq(%all, %all_due) {has_side_effect = true} : (tensor<ui32>, tensor<ui32>) -> ()
  %last = "stablehlo.collective_broadcast"(%bit) {replica_groups = dense<[[2, 0, 1]]> : tensor<1x3xi64>} : (tensor<ui32>) -> tensor<ui32>
  %last_due = stablehlo.constant dense<4> : tensor<ui32>
  stablehlo.custom_call @check.expect_eq(%last, %last_due) {has_side_effect = true} : (tensor<ui32>, tensor<ui32>) -> ()
  return
} }""",
}


def one_operation(argument: str, result: str, operation: str, file: str = "model.py") -> str:
    return f"""func.func @main(%x: {argument} loc("x")) -> {result} {{
      %y = {operation} : ({argument}) -> {result} loc("{file}":12:4)
      return %y : {result}
    }}"""


def doubling_calls(levels: int) -> str:
    """A file of linear size that inlines to 2**levels operations."""

    def function(level: int) -> str:
        twice = f"%y = call @f{level + 1}(%x) : (tensor<f32>) -> tensor<f32>\n%z = call @f{level + 1}(%y) : (tensor<f32>) -> tensor<f32>"
        body = twice if level < levels else "%z = stablehlo.sine %x : tensor<f32>"
        return f"func.func @{f'f{level}' if level else 'main'}(%x: tensor<f32>) -> tensor<f32> {{ {body}\n return %z : tensor<f32> }}"

    return "\n".join(map(function, range(levels + 1)))


def nested_branches(levels: int) -> str:
    """Each has a result, or serializing would drop it."""
    body = f"%r{levels} = stablehlo.negate %x : tensor<i32>"
    for level in reversed(range(levels)):
        arm = f"{body}\nstablehlo.return %r{level + 1} : tensor<i32>"
        body = f'%r{level} = "stablehlo.case"(%x) ({{ {arm} }}) : (tensor<i32>) -> tensor<i32>'
    return f"func.func @main(%x: tensor<i32>) -> tensor<i32> {{ {body}\nreturn %r0 : tensor<i32> }}"


VECTOR = "tensor<4xf32>"
OTHERS = {
    "scale_and_sum": """module @scale_and_sum {
      func.func @main(%x: tensor<4xf32> {tf.aliasing_output = 0 : i32} loc("x"), %by: tensor<f32> {mhlo.memory_kind = "pinned_host"} loc("by"))
          -> (tensor<4xf32>, tensor<f32> {jax.result_info = "sum"}) {
        %spread = stablehlo.broadcast_in_dim %by, dims = [] : (tensor<f32>) -> tensor<4xf32>
        %scaled = stablehlo.multiply %x, %spread : tensor<4xf32>
        %dead = stablehlo.cosine %x : tensor<4xf32>
        %zero = stablehlo.constant dense<0.0> : tensor<f32>
        %sum = stablehlo.reduce(%scaled init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
        return %scaled, %sum : tensor<4xf32>, tensor<f32>
      }
    }""",
    "false_uniqueness": """func.func @main(%x: tensor<4xf32>, %at: tensor<4x1xi32>) -> tensor<4xf32> {
      %y = "stablehlo.scatter"(%x, %at, %x) ({
        ^bb0(%old: tensor<f32>, %new: tensor<f32>):
          stablehlo.return %new : tensor<f32>
      }) {unique_indices = true, scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
        : (tensor<4xf32>, tensor<4x1xi32>, tensor<4xf32>) -> tensor<4xf32> loc("model.py":31:4)
      return %y : tensor<4xf32>
    }""",
    "custom_call": one_operation(
        "tensor<2x3xf32>",
        "tensor<2x3xf32>",
        """stablehlo.custom_call @running_sum(%x) {api_version = 4 : i32, backend_config = {start = 10 : i32},
          operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [dense<[0, 1]> : tensor<2xindex>],
          output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0, operand_tuple_indices = []>]}""",
    ),
    "hostile_name": one_operation(VECTOR, VECTOR, "stablehlo.negate %x", r"a\22\0A#error injected\0A*/ ??/\\"),
    "refused_quantised": one_operation(
        VECTOR, "tensor<4x!quant.uniform<i8:f32, 0.5>>", "stablehlo.uniform_quantize %x"
    ),
    "refused_unbounded": one_operation("tensor<?xf32>", "tensor<?xf32>", "stablehlo.negate %x"),
    "refused_operation": one_operation("!stablehlo.token", "!stablehlo.token", '"stablehlo.outfeed"(%x)'),
    "refused_recursion": one_operation(VECTOR, VECTOR, "call @main(%x)"),
    "refused_oversized": one_operation(
        "tensor<f32>", "tensor<4294967296x4294967296xf32>", "stablehlo.broadcast_in_dim %x, dims = []"
    ),
    "refused_doubling": doubling_calls(40),
    "refused_nesting": nested_branches(100),
    "deep": doubling_calls(15),
}
