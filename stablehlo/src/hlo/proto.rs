//! The parts of XLA's `hlo.proto` and `xla_data.proto` that are used.
//!
//! A decoded message can be many times the size of its bytes. So what may be long or many stays
//! `Bytes` until its size has been checked.

use std::collections::BTreeMap;

use prost::Message;
use prost::bytes::Bytes;

/// `HloModuleProto`.
#[derive(Message)]
pub(super) struct Module {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub entry_name: String,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub computations: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "4")]
    pub program_shape: Bytes,
    #[prost(int64, tag = "6")]
    pub entry_id: i64,
    #[prost(message, optional, tag = "8")]
    pub aliases: Option<Aliases>,
    #[prost(message, optional, tag = "17")]
    pub frames: Option<Frames>,
    #[prost(message, optional, tag = "18")]
    pub donors: Option<Donors>,
    #[prost(message, optional, tag = "19")]
    pub frontend_attributes: Option<Frontend>,
}

#[derive(Message)]
pub(super) struct Computation {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub instructions: Vec<Bytes>,
    #[prost(int64, tag = "5")]
    pub id: i64,
    #[prost(int64, tag = "6")]
    pub root_id: i64,
}

#[derive(Message)]
pub(super) struct ProgramShape {
    #[prost(message, repeated, tag = "1")]
    pub parameters: Vec<Shape>,
    #[prost(message, optional, tag = "2")]
    pub result: Option<Shape>,
    #[prost(string, repeated, tag = "3")]
    pub parameter_names: Vec<String>,
}

/// The fields of all opcodes. Integers, booleans and enums are alike on the wire.
#[derive(Message)]
pub(super) struct Instruction {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub opcode: String,
    #[prost(message, optional, tag = "3")]
    pub shape: Option<Shape>,
    #[prost(message, optional, tag = "7")]
    pub metadata: Option<Metadata>,
    #[prost(bytes = "bytes", tag = "8")]
    pub literal: Bytes,
    #[prost(int64, tag = "9")]
    pub parameter_number: i64,
    #[prost(int64, tag = "13")]
    pub tuple_index: i64,
    #[prost(int64, repeated, tag = "14")]
    pub dimensions: Vec<i64>,
    #[prost(message, optional, tag = "15")]
    pub window: Option<Window>,
    #[prost(message, optional, tag = "16")]
    pub convolution: Option<Convolution>,
    #[prost(message, repeated, tag = "17")]
    pub slice: Vec<SliceDim>,
    #[prost(int64, tag = "18")]
    pub exponent_bits: i64,
    #[prost(int64, tag = "19")]
    pub mantissa_bits: i64,
    #[prost(int64, repeated, tag = "20")]
    pub dynamic_slice_sizes: Vec<i64>,
    #[prost(message, optional, tag = "21")]
    pub padding: Option<Padding>,
    #[prost(float, tag = "24")]
    pub epsilon: f32,
    #[prost(int64, tag = "25")]
    pub feature_index: i64,
    #[prost(int64, tag = "26")]
    pub channel_id: i64,
    #[prost(string, tag = "28")]
    pub custom_call_target: String,
    #[prost(message, optional, tag = "30")]
    pub dot: Option<Dot>,
    #[prost(int64, tag = "31")]
    pub fft_type: i64,
    #[prost(int64, repeated, tag = "32")]
    pub fft_length: Vec<i64>,
    #[prost(message, optional, tag = "33")]
    pub gather: Option<Gather>,
    #[prost(int64, repeated, tag = "34")]
    pub gather_slice_sizes: Vec<i64>,
    #[prost(int64, tag = "35")]
    pub id: i64,
    #[prost(int64, repeated, tag = "36")]
    pub operand_ids: Vec<i64>,
    #[prost(int64, repeated, tag = "38")]
    pub called_ids: Vec<i64>,
    #[prost(message, optional, tag = "40")]
    pub sharding: Option<Sharding>,
    #[prost(bytes = "bytes", tag = "43")]
    pub backend_config: Bytes,
    #[prost(int64, tag = "47")]
    pub is_host_transfer: i64,
    #[prost(message, optional, tag = "48")]
    pub scatter: Option<Scatter>,
    #[prost(message, repeated, tag = "49")]
    pub replica_groups: Vec<Group>,
    #[prost(int64, tag = "50")]
    pub feature_group_count: i64,
    #[prost(message, optional, tag = "51")]
    pub precision: Option<Precision>,
    #[prost(message, repeated, tag = "52")]
    pub pairs: Vec<Pair>,
    #[prost(bool, tag = "56")]
    pub constrains_layout: bool,
    #[prost(message, repeated, tag = "57")]
    pub laid_out_operands: Vec<Shape>,
    #[prost(int64, tag = "58")]
    pub batch_group_count: i64,
    #[prost(message, optional, tag = "59")]
    pub solve: Option<Solve>,
    #[prost(int64, tag = "60")]
    pub is_stable: i64,
    #[prost(message, optional, tag = "62")]
    pub cholesky: Option<Cholesky>,
    #[prost(string, tag = "63")]
    pub comparison_direction: String,
    #[prost(int64, tag = "65")]
    pub has_side_effect: i64,
    #[prost(int64, tag = "67")]
    pub indices_are_sorted: i64,
    #[prost(message, optional, tag = "68")]
    pub frontend_attributes: Option<Frontend>,
    #[prost(int64, tag = "69")]
    pub unique_indices: i64,
    #[prost(int64, tag = "70")]
    pub rng_algorithm: i64,
    #[prost(int64, tag = "71")]
    pub use_global_device_ids: i64,
    #[prost(string, tag = "72")]
    pub comparison_type: String,
    #[prost(message, repeated, tag = "74")]
    pub operand_aliases: Vec<Alias>,
    #[prost(bool, tag = "85")]
    pub largest: bool,
    #[prost(message, optional, tag = "87")]
    pub listed_groups: Option<ListedGroups>,
    #[prost(message, optional, tag = "92")]
    pub iota_groups: Option<IotaGroups>,
    #[prost(message, optional, tag = "93")]
    pub mesh_groups: Option<MeshGroups>,
    #[prost(message, optional, tag = "99")]
    pub backend_config_payload: Option<Payload>,
    #[prost(int64, tag = "100")]
    pub has_dynamic_root: i64,
    #[prost(string, tag = "102")]
    pub comparison_order: String,
}

#[derive(Clone, Message)]
pub(super) struct Shape {
    #[prost(int64, tag = "2")]
    pub element_type: i64,
    #[prost(int64, repeated, tag = "3")]
    pub dims: Vec<i64>,
    #[prost(message, repeated, tag = "4")]
    pub parts: Vec<Shape>,
    #[prost(message, optional, tag = "5")]
    pub layout: Option<Layout>,
    #[prost(bool, repeated, tag = "6")]
    pub is_dynamic: Vec<bool>,
}

#[derive(Clone, Message)]
pub(super) struct Layout {
    #[prost(int64, repeated, tag = "1")]
    pub minor_to_major: Vec<i64>,
    #[prost(int64, tag = "8")]
    pub memory_space: i64,
}

/// A constant. Elements of up to 16 bits are bytes, in a field for each type.
#[derive(Message)]
pub(super) struct Literal {
    #[prost(bytes = "bytes", tag = "1")]
    pub shape: Bytes,
    #[prost(bool, repeated, tag = "2")]
    pub preds: Vec<bool>,
    #[prost(bytes = "bytes", tag = "3")]
    pub u8s: Bytes,
    #[prost(int32, repeated, tag = "4")]
    pub s32s: Vec<i32>,
    #[prost(int64, repeated, tag = "5")]
    pub s64s: Vec<i64>,
    #[prost(uint32, repeated, tag = "6")]
    pub u32s: Vec<u32>,
    #[prost(uint64, repeated, tag = "7")]
    pub u64s: Vec<u64>,
    #[prost(float, repeated, tag = "8")]
    pub f32s: Vec<f32>,
    #[prost(double, repeated, tag = "9")]
    pub f64s: Vec<f64>,
    #[prost(bytes = "bytes", repeated, tag = "10")]
    pub parts: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "11")]
    pub f16s: Bytes,
    #[prost(float, repeated, tag = "12")]
    pub c64s: Vec<f32>,
    #[prost(bytes = "bytes", tag = "13")]
    pub bf16s: Bytes,
    #[prost(bytes = "bytes", tag = "15")]
    pub s8s: Bytes,
    #[prost(bytes = "bytes", tag = "16")]
    pub u16s: Bytes,
    #[prost(bytes = "bytes", tag = "17")]
    pub s16s: Bytes,
    #[prost(double, repeated, tag = "18")]
    pub c128s: Vec<f64>,
    #[prost(bytes = "bytes", tag = "19")]
    pub f8e5m2s: Bytes,
    #[prost(bytes = "bytes", tag = "20")]
    pub f8e4m3s: Bytes,
    #[prost(bytes = "bytes", tag = "21")]
    pub s4s: Bytes,
    #[prost(bytes = "bytes", tag = "22")]
    pub u4s: Bytes,
    #[prost(bytes = "bytes", tag = "26")]
    pub s2s: Bytes,
    #[prost(bytes = "bytes", tag = "27")]
    pub u2s: Bytes,
    #[prost(bytes = "bytes", tag = "32")]
    pub f4e2m1s: Bytes,
    #[prost(bytes = "bytes", tag = "23")]
    pub f8e4m3b11fnuzs: Bytes,
    #[prost(bytes = "bytes", tag = "24")]
    pub f8e5m2fnuzs: Bytes,
    #[prost(bytes = "bytes", tag = "25")]
    pub f8e4m3fnuzs: Bytes,
    #[prost(bytes = "bytes", tag = "28")]
    pub f8e4m3ieees: Bytes,
    #[prost(bytes = "bytes", tag = "29")]
    pub f8e3m4s: Bytes,
    #[prost(bytes = "bytes", tag = "33")]
    pub f8e8m0s: Bytes,
}

#[derive(Message)]
pub(super) struct Metadata {
    #[prost(bytes = "bytes", tag = "2")]
    pub op_name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub file: Bytes,
    #[prost(int64, tag = "4")]
    pub line: i64,
    #[prost(int64, tag = "15")]
    pub frame_id: i64,
}

/// Python's stacks. Ids count from 1.
#[derive(Message)]
pub(super) struct Frames {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub file_names: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub locations: Vec<FileLocation>,
    #[prost(message, repeated, tag = "4")]
    pub frames: Vec<Frame>,
}

#[derive(Message)]
pub(super) struct FileLocation {
    #[prost(int64, tag = "1")]
    pub file_name_id: i64,
    #[prost(int64, tag = "3")]
    pub line: i64,
}

#[derive(Message)]
pub(super) struct Frame {
    #[prost(int64, tag = "1")]
    pub location_id: i64,
}

#[derive(Message)]
pub(super) struct Frontend {
    #[prost(btree_map = "string, string", tag = "1")]
    pub entries: BTreeMap<String, String>,
}

#[derive(Message)]
pub(super) struct Payload {
    #[prost(bytes = "bytes", tag = "1")]
    pub value: Bytes,
    #[prost(int64, optional, tag = "2")]
    pub id: Option<i64>,
}

#[derive(Message)]
pub(super) struct Aliases {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Alias>,
}

/// Of a result with a parameter, or with an operand.
#[derive(Message)]
pub(super) struct Alias {
    #[prost(int64, repeated, tag = "1")]
    pub result_index: Vec<i64>,
    #[prost(int64, tag = "2")]
    pub number: i64,
    #[prost(int64, repeated, tag = "3")]
    pub index: Vec<i64>,
    #[prost(int64, tag = "4")]
    pub kind: i64,
}

#[derive(Message)]
pub(super) struct Donors {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Donor>,
}

#[derive(Message)]
pub(super) struct Donor {
    #[prost(int64, tag = "1")]
    pub number: i64,
    #[prost(int64, repeated, tag = "2")]
    pub index: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Window {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<WindowDim>,
}

#[derive(Clone, Message)]
pub(super) struct WindowDim {
    #[prost(int64, tag = "1")]
    pub size: i64,
    #[prost(int64, tag = "2")]
    pub stride: i64,
    #[prost(int64, tag = "3")]
    pub padding_low: i64,
    #[prost(int64, tag = "4")]
    pub padding_high: i64,
    #[prost(int64, tag = "5")]
    pub window_dilation: i64,
    #[prost(int64, tag = "6")]
    pub base_dilation: i64,
    #[prost(int64, tag = "7")]
    pub is_reversed: i64,
}

#[derive(Clone, Message)]
pub(super) struct SliceDim {
    #[prost(int64, tag = "1")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    pub limit: i64,
    #[prost(int64, tag = "3")]
    pub stride: i64,
}

#[derive(Message)]
pub(super) struct Padding {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<PaddingDim>,
}

#[derive(Clone, Message)]
pub(super) struct PaddingDim {
    #[prost(int64, tag = "1")]
    pub low: i64,
    #[prost(int64, tag = "2")]
    pub high: i64,
    #[prost(int64, tag = "3")]
    pub interior: i64,
}

#[derive(Message)]
pub(super) struct Convolution {
    #[prost(int64, tag = "3")]
    pub kernel_input_feature: i64,
    #[prost(int64, tag = "4")]
    pub kernel_output_feature: i64,
    #[prost(int64, repeated, tag = "6")]
    pub kernel_spatial: Vec<i64>,
    #[prost(int64, tag = "7")]
    pub input_batch: i64,
    #[prost(int64, tag = "8")]
    pub input_feature: i64,
    #[prost(int64, tag = "9")]
    pub output_batch: i64,
    #[prost(int64, tag = "10")]
    pub output_feature: i64,
    #[prost(int64, repeated, tag = "11")]
    pub input_spatial: Vec<i64>,
    #[prost(int64, repeated, tag = "12")]
    pub output_spatial: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Dot {
    #[prost(int64, repeated, tag = "1")]
    pub lhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub rhs_contracting: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub lhs_batch: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub rhs_batch: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Precision {
    #[prost(int64, repeated, tag = "1")]
    pub of_operands: Vec<i64>,
    #[prost(int64, tag = "2")]
    pub algorithm: i64,
}

#[derive(Message)]
pub(super) struct Gather {
    #[prost(int64, repeated, tag = "1")]
    pub offset_dims: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub collapsed_dims: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub start_index_map: Vec<i64>,
    #[prost(int64, tag = "4")]
    pub index_vector_dim: i64,
    #[prost(int64, repeated, tag = "5")]
    pub operand_batching: Vec<i64>,
    #[prost(int64, repeated, tag = "6")]
    pub indices_batching: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Scatter {
    #[prost(int64, repeated, tag = "1")]
    pub window_dims: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub inserted_dims: Vec<i64>,
    #[prost(int64, repeated, tag = "3")]
    pub dims_to_operand: Vec<i64>,
    #[prost(int64, tag = "4")]
    pub index_vector_dim: i64,
    #[prost(int64, repeated, tag = "5")]
    pub input_batching: Vec<i64>,
    #[prost(int64, repeated, tag = "6")]
    pub indices_batching: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Solve {
    #[prost(int64, tag = "1")]
    pub left_side: i64,
    #[prost(int64, tag = "2")]
    pub lower: i64,
    #[prost(int64, tag = "3")]
    pub unit_diagonal: i64,
    #[prost(int64, tag = "4")]
    pub transpose_a: i64,
}

#[derive(Message)]
pub(super) struct Cholesky {
    #[prost(int64, tag = "1")]
    pub lower: i64,
}

#[derive(Clone, Message)]
pub(super) struct Pair {
    #[prost(int64, tag = "1")]
    pub source: i64,
    #[prost(int64, tag = "2")]
    pub target: i64,
}

#[derive(Message)]
pub(super) struct Group {
    #[prost(int64, repeated, tag = "1")]
    pub members: Vec<i64>,
}

#[derive(Message)]
pub(super) struct ListedGroups {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Group>,
}

#[derive(Message)]
pub(super) struct IotaGroups {
    #[prost(int64, tag = "2")]
    pub size: i64,
    #[prost(int64, repeated, tag = "3")]
    pub reshape: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub transpose: Vec<i64>,
}

#[derive(Message)]
pub(super) struct MeshGroups {
    #[prost(message, optional, tag = "1")]
    pub mesh: Option<Mesh>,
    #[prost(message, repeated, tag = "2")]
    pub axes: Vec<AxisRef>,
}

#[derive(Message)]
pub(super) struct Mesh {
    #[prost(message, repeated, tag = "1")]
    pub axes: Vec<MeshAxis>,
    #[prost(int64, repeated, tag = "2")]
    pub devices: Vec<i64>,
    #[prost(message, optional, tag = "3")]
    pub iota: Option<Iota>,
}

#[derive(Message)]
pub(super) struct MeshAxis {
    #[prost(int64, tag = "2")]
    pub size: i64,
}

#[derive(Message)]
pub(super) struct Iota {
    #[prost(int64, repeated, tag = "1")]
    pub reshape: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    pub transpose: Vec<i64>,
}

#[derive(Message)]
pub(super) struct AxisRef {
    #[prost(int64, tag = "1")]
    pub index: i64,
    #[prost(message, optional, tag = "2")]
    pub part: Option<AxisPart>,
}

#[derive(Message)]
pub(super) struct AxisPart {
    #[prost(int64, tag = "1")]
    pub before: i64,
    #[prost(int64, tag = "2")]
    pub size: i64,
}

/// `OpSharding`.
#[derive(Message)]
pub(super) struct Sharding {
    #[prost(int64, tag = "1")]
    pub kind: i64,
    #[prost(int64, repeated, tag = "3")]
    pub tiles: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    pub devices: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    pub parts: Vec<Sharding>,
    #[prost(bool, tag = "6")]
    pub last_is_copies: bool,
    #[prost(int64, repeated, tag = "8")]
    pub last_kinds: Vec<i64>,
    #[prost(int64, repeated, tag = "9")]
    pub reshape: Vec<i64>,
    #[prost(int64, repeated, tag = "10")]
    pub transpose: Vec<i64>,
    #[prost(bool, tag = "11")]
    pub is_group: bool,
    #[prost(bytes = "bytes", optional, tag = "14")]
    pub named: Option<Bytes>,
}
