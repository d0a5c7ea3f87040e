// Built for sm_90: one step of GPT-2, in three kernels a layer.
//
// A step is short, so it is bound by the delays between kernels. Each kernel therefore starts
// early and fetches its weights while those before it run, and only then waits for its input.
//
// The residual stream is in fixed point. Blocks add their shares to it with atomics, which saves a
// kernel after each half of a layer, and integer sums are the same in any order.

#include <cuda_bf16.h>

constexpr int THREADS = 256;
constexpr int WARPS = THREADS / 32;
// The rows of a matrix that one warp, and one block, multiplies by a vector.
constexpr int WARP_ROWS = 3;
constexpr int BLOCK_ROWS = WARPS * WARP_ROWS;
constexpr int HEAD = 64;
// The value 1 in the residual stream, which so holds up to 32,768.
constexpr float ONE = 65536.0f;
constexpr unsigned ALL = 0xffffffff;

// Eight bf16 numbers.
using Octet = uint4;
using Key = unsigned long long;

extern __shared__ uint4 staged[];

__device__ void let_next_start() { asm volatile("griddepcontrol.launch_dependents;"); }
__device__ void wait_for_earlier() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

__device__ void start_copy(void* to, const void* from) {
  unsigned shared = __cvta_generic_to_shared(to);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
}

__device__ void start_copies(Octet* to, const Octet* from, int count) {
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += THREADS) start_copy(to + i, from + i);
}

__device__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

struct Floats {
  float at[8];
};

__device__ Floats widen(Octet octet) {
  auto low = [](unsigned pair) { return __uint_as_float(pair << 16); };
  auto high = [](unsigned pair) { return __uint_as_float(pair & 0xffff0000); };
  auto [x, y, z, w] = octet;
  return {low(x), high(x), low(y), high(y), low(z), high(z), low(w), high(w)};
}

__device__ Floats join(float4 a, float4 b) { return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}; }

__device__ float dot(Octet weights, const Floats& values, float sum) {
  Floats wide = widen(weights);
#pragma unroll
  for (int i = 0; i < 8; i++) sum = fmaf(wide.at[i], values.at[i], sum);
  return sum;
}

// The sum over the lanes that differ only in the bits from `FIRST` up to, but without, `END`.
template <int FIRST = 1, int END = 32>
__device__ float lane_sum(float value) {
#pragma unroll
  for (int bit = FIRST; bit < END; bit *= 2) value += __shfl_xor_sync(ALL, value, bit);
  return value;
}

// A layer norm and the matrix after it. With mean m and deviation s, row w gives
// (w·(gain x) - m w·gain) / s + (w·shift + bias), so nothing has to wait for m and s.
struct NormedMatrix {
  const Octet* weights;  // [rows, width]
  const float4* gain;    // [width]
  const float2* terms;   // For each row: w·gain, and w·shift + bias.
  int rows, width;
  float epsilon;
};

// One block's rows of a `NormedMatrix`. The first lanes of each warp get a result each.
class Product {
  NormedMatrix matrix;
  int octets;
  float2 terms = {};

  // A lane reads two neighbouring quads. Keeping them apart avoids bank conflicts.
  __device__ float4& input(int quad) const {
    return reinterpret_cast<float4*>(staged)[BLOCK_ROWS * octets + quad % 2 * octets + quad / 2];
  }

 public:
  int block_rows, own_row, row;
  bool has_result;

  __device__ Product(const NormedMatrix& m) : matrix(m), octets(m.width / 8) {
    int first = blockIdx.x * BLOCK_ROWS, lane = threadIdx.x % 32;
    block_rows = min(BLOCK_ROWS, m.rows - first);
    own_row = threadIdx.x / 32 * WARP_ROWS + lane;
    row = first + own_row;
    has_result = lane < WARP_ROWS && own_row < block_rows;
    start_copies(staged, m.weights + size_t(first) * octets, block_rows * octets);
#pragma unroll 1
    for (unsigned quad = threadIdx.x; quad < 2 * octets; quad += THREADS) start_copy(&input(quad), m.gain + quad);
    if (has_result) terms = m.terms[row];
  }

  // The shared memory after what this uses.
  __device__ Octet* spare() const { return staged + (BLOCK_ROWS + 2) * octets; }

  __device__ float times(const int4* stream) {
    __shared__ float2 moments[THREADS];
    float sum = 0, squares = 0;
#pragma unroll 1
    for (unsigned quad = threadIdx.x; quad < 2 * octets; quad += THREADS) {
      int4 fixed = stream[quad];
      float4 gain = input(quad);
      float x = fixed.x, y = fixed.y, z = fixed.z, w = fixed.w;
      input(quad) = {x * gain.x, y * gain.y, z * gain.z, w * gain.w};
      sum += (x + y) + (z + w);
      squares += (x * x + y * y) + (z * z + w * w);
    }
    moments[threadIdx.x] = {sum, squares};
    __syncthreads();

    int lane = threadIdx.x % 32;
    const Octet* rows = staged + threadIdx.x / 32 * WARP_ROWS * octets;
    float dots[WARP_ROWS] = {};
    sum = squares = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
      float2 part = moments[warp * 32 + lane];
      sum += part.x, squares += part.y;
    }
#pragma unroll 3
    for (int first = 0; first < octets; first += 32) {
      int i = first + lane;
      if (i >= octets) break;
      Floats values = join(input(2 * i), input(2 * i + 1));
#pragma unroll
      for (int r = 0; r < WARP_ROWS; r++) dots[r] = dot(rows[r * octets + i], values, dots[r]);
    }
    float own = 0, share = __fdividef(1, matrix.width), mean = lane_sum(sum) * share;
    float variance = fmaxf(lane_sum(squares) * share - mean * mean, 0);
#pragma unroll
    for (int r = 0; r < WARP_ROWS; r++) {
      float total = lane_sum(dots[r]);
      if (lane == r) own = total;
    }
    return (own - mean * terms.x) * rsqrtf(variance + matrix.epsilon * ONE * ONE) + terms.y;
  }
};

// One output of a matrix whose inputs are in groups of eight: `weights[group * stride]` is a group's.
template <int GROUPS>
__device__ float output_of(const Octet* weights, int stride, const float4* inputs, int groups) {
  float sum = 0;
#pragma unroll
  for (int group = 0; group < GROUPS; group++) {
    if (group < groups) sum += dot(weights[group * stride], join(inputs[2 * group], inputs[2 * group + 1]), 0);
  }
  return sum;
}

__device__ int to_fixed(float value) { return __float2int_rn(value * ONE); }

// Starts the stream from the token at `position`, and clears the choice of the next.
extern "C" __global__ void embed(const unsigned* tokens, const int* position, const __nv_bfloat16* by_token,
                                 const __nv_bfloat16* by_position, int* stream, Key* best, int width) {
  let_next_start();
  int at = *position, i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) *best = 0;
  if (i >= width) return;
  stream[i] = to_fixed(float(by_token[size_t(tokens[at]) * width + i]) + float(by_position[at * width + i]));
}

// Gives the queries, then the keys, then the values.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    project(NormedMatrix matrix, const int4* stream, __nv_bfloat16* qkv) {
  let_next_start();
  Product product(matrix);
  finish_copies();
  wait_for_earlier();
  float value = product.times(stream);
  if (product.has_result) qkv[product.row] = __float2bfloat16(value);
}

// Eight lanes share a position, and each such group takes this many positions at a time.
constexpr int STEPS = 8;
constexpr int GROUPS = THREADS / 8;

// Block (h, c) attends with head h, and adds that head's share of some columns to the stream. It also
// stores the new key and value in `row` of the cache, and clears `next_stream`.
//
// `cache` is [positions, heads, key and value], and `weights` is [width / 8, width] octets.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
    attend(const Octet* qkv, const Octet* cache, Octet* row, const int* position, const Octet* weights,
           const float* bias, int* stream, int* next_stream, int width) {
  __shared__ float4 partial[WARPS][HEAD / 4], attended[HEAD / 4];
  __shared__ float2 scales[WARPS];
  let_next_start();
  int head = blockIdx.x, part = threadIdx.x % 8, group = threadIdx.x / 8, warp = threadIdx.x / 32;
  int columns = (width + gridDim.y - 1) / gridDim.y, column = blockIdx.y * columns + threadIdx.x;
  bool has_column = threadIdx.x < columns && column < width;
  float own_bias = has_column && head == 0 ? bias[column] : 0;
  if (has_column) {
#pragma unroll
    for (int i = 0; i < HEAD / 8; i++) {
      start_copy(&staged[i * columns + threadIdx.x], &weights[(head * HEAD / 8 + i) * width + column]);
    }
  }

  // Slot 0 is the present position, and the earlier ones follow it.
  int slots = *position + 1, own = head * 2 * HEAD / 8 + part;
  Octet keys[STEPS], values[STEPS];
  auto fetch = [&](int first) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      int slot = first + step * GROUPS + group;
      const Octet* pair = cache + (slot - 1) * (width / 4) + own;
      keys[step] = values[step] = {};
      if (slot > 0 && slot < slots) keys[step] = pair[0], values[step] = pair[HEAD / 8];
    }
  };
  fetch(0);
  finish_copies();
  wait_for_earlier();

  const Octet* fresh = qkv + head * HEAD / 8 + part;
  Octet narrow_query = fresh[0];
  if (group == 0) keys[0] = fresh[width / 8], values[0] = fresh[width / 4];
  if (group == 0 && blockIdx.y == 0) row[own] = keys[0], row[own + HEAD / 8] = values[0];
  if (has_column && head == 0) next_stream[column] = 0;

  // Each warp keeps a running softmax. Scores are scaled for powers of two.
  constexpr float SCALE = 1.44269504f / 8, LOWEST = -1e30f;
  Floats query = widen(narrow_query), mix = {};
  float peak = LOWEST, total = 0;
  for (int first = 0;;) {
    float scores[STEPS], old_peak = peak;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      float score = lane_sum<1, 8>(dot(keys[step], query, 0)) * SCALE;
      scores[step] = first + step * GROUPS + group < slots ? score : 2 * LOWEST;
      peak = fmaxf(peak, scores[step]);
    }
    for (int bit = 8; bit < 32; bit *= 2) peak = fmaxf(peak, __shfl_xor_sync(ALL, peak, bit));
    float fade = exp2f(old_peak - peak);
    total *= fade;
    for (float& sum : mix.at) sum *= fade;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      float weight = exp2f(scores[step] - peak);
      Floats value = widen(values[step]);
      total += weight;
      for (int i = 0; i < 8; i++) mix.at[i] = fmaf(weight, value.at[i], mix.at[i]);
    }
    first += STEPS * GROUPS;
    if (first >= slots) break;
    fetch(first);
  }
  total = lane_sum<8>(total);
  for (float& sum : mix.at) sum = lane_sum<8>(sum);
  if (group % 4 == 0) {
    partial[warp][2 * part] = {mix.at[0], mix.at[1], mix.at[2], mix.at[3]};
    partial[warp][2 * part + 1] = {mix.at[4], mix.at[5], mix.at[6], mix.at[7]};
    if (part == 0) scales[warp] = {peak, total};
  }
  __syncthreads();

  if (threadIdx.x < HEAD) {
    float sum = total = 0;
    for (float2 scale : scales) peak = fmaxf(peak, scale.x);
    for (int i = 0; i < WARPS; i++) {
      float fade = exp2f(scales[i].x - peak);
      total += fade * scales[i].y;
      sum += fade * reinterpret_cast<float*>(partial[i])[threadIdx.x];
    }
    reinterpret_cast<float*>(attended)[threadIdx.x] = __fdividef(sum, total);
  }
  __syncthreads();
  if (!has_column) return;
  float share = output_of<HEAD / 8>(staged + threadIdx.x, columns, attended, HEAD / 8);
  atomicAdd(stream + column, to_fixed(share + own_bias));
}

__device__ float gelu(float x) { return __fdividef(x, 1 + __expf(-1.59576912f * (x + 0.044715f * x * x * x))); }

// Each block computes some hidden units, and adds their share of every column to `next_stream`.
// `weights` is [hidden / 8, width] octets.
extern "C" __global__ void __launch_bounds__(THREADS, 4)
    feed_forward(NormedMatrix matrix, const Octet* weights, const float* bias, const int* stream, int* next_stream) {
  __shared__ float4 hidden[BLOCK_ROWS / 4];
  let_next_start();
  Product product(matrix);
  int width = matrix.width, groups = product.block_rows / 8;
  start_copies(product.spare(), weights + size_t(blockIdx.x) * (BLOCK_ROWS / 8) * width, groups * width);
  // Each block also carries over a few columns of the stream, with their bias.
  int carried = blockIdx.x + threadIdx.x * gridDim.x;
  int carry = carried < width ? to_fixed(bias[carried]) : 0;
  finish_copies();
  wait_for_earlier();

  if (carried < width) carry += stream[carried];
  float value = product.times(reinterpret_cast<const int4*>(stream));
  if (product.has_result) reinterpret_cast<float*>(hidden)[product.own_row] = gelu(value);
  if (carried < width) atomicAdd(next_stream + carried, carry);
  __syncthreads();
  float4 inputs[BLOCK_ROWS / 4];
  for (int i = 0; i < BLOCK_ROWS / 4; i++) inputs[i] = hidden[i];
#pragma unroll 1
  for (int column = threadIdx.x; column < width; column += THREADS) {
    float share = output_of<BLOCK_ROWS / 8>(product.spare() + column, width, inputs, groups);
    atomicAdd(next_stream + column, to_fixed(share));
  }
}

// Gumbel noise: the largest of the logits with this added is a draw from their softmax.
__device__ float noise(Key seed, int position, int token) {
  auto mix = [](Key bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  };
  Key bits = mix(mix(seed) + (Key(position) << 32 | token) * 0x9e3779b97f4a7c15);
  // The draws that win are those near 0, where a float is fine enough.
  float uniform = fminf((float(unsigned(bits >> 32)) + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
  return -__logf(-log1pf(-uniform));
}

// Gives the logits, and leaves the chosen token in the low half of `best`, inverted.
extern "C" __global__ void __launch_bounds__(THREADS, 5)
    choose(NormedMatrix matrix, const int4* stream, const int* position, float temperature, Key seed, float* logits,
           Key* best) {
  __shared__ Key keys[BLOCK_ROWS];
  let_next_start();
  Product product(matrix);
  float offset = temperature > 0 ? temperature * noise(seed, *position, product.row) : 0;
  finish_copies();
  wait_for_earlier();
  float logit = product.times(stream);
  if (product.has_result) {
    logits[product.row] = logit;
    // Keys are ordered like their scores, and the lowest token wins a tie.
    unsigned bits = __float_as_uint(logit + offset);
    keys[product.own_row] = Key(bits ^ (int(bits) >> 31 | 0x80000000)) << 32 | ~unsigned(product.row);
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;
  Key key = threadIdx.x < product.block_rows ? keys[threadIdx.x] : 0;
  for (int bit = 1; bit < 32; bit *= 2) key = max(key, __shfl_xor_sync(ALL, key, bit));
  if (threadIdx.x == 0) atomicMax(best, key);
}

// Moves past a token whose successor was given.
extern "C" __global__ void skip(int* position) { ++*position; }

// Appends the chosen token, and says whether to go on.
extern "C" __global__ void append(const Key* best, unsigned* tokens, int* position, bool* more, int last,
                                  unsigned stop) {
  int next = *position + 1;
  wait_for_earlier();
  unsigned token = ~unsigned(*best);
  tokens[next] = token;
  *position = next;
  *more = next < last && token != stop;
}
