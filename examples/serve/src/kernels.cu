// What GPT-2 needs besides its matrix products. A step has a row for each token that it reads, of any sequence.
// Unless a kernel says otherwise, a block takes one row, and a thread two neighbouring elements of it.

#include <cuda_fp16.h>
#include <math_constants.h>

constexpr int HEAD = 64;
constexpr unsigned ALL_LANES = ~0u;

struct Row {
  int token;  // Negative for the one that was last chosen for this slot.
  int position;
  int slot;
};

// The cache is [page][layer][keys, values][head][position in the page][HEAD].
struct Cache {
  __half* pages;
  const int* tables;  // For each slot, its pages in order.
  int table_length, page_length, layers, layer, heads;

  __device__ __half* at(int slot, int position, int half, int head) const {
    size_t page = tables[slot * table_length + position / page_length];
    return pages + ((((page * layers + layer) * 2 + half) * heads + head) * page_length + position % page_length) * HEAD;
  }
};

__device__ float sum_of_lanes(float value, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

__device__ float sum_of_block(float value, float* parts) {
  value = sum_of_lanes(value, 32);
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = value;
  __syncthreads();
  return sum_of_lanes(threadIdx.x % 32 < blockDim.x / 32 ? parts[threadIdx.x % 32] : 0, 32);
}

extern "C" __global__ void embed(float2* x, const Row* rows, const int* latest, const __half2* tokens,
                                 const float2* positions) {
  Row row = rows[blockIdx.x];
  size_t token = row.token < 0 ? latest[row.slot] : row.token;
  float2 what = __half22float2(tokens[token * blockDim.x + threadIdx.x]);
  float2 where = positions[row.position * blockDim.x + threadIdx.x];
  x[blockIdx.x * blockDim.x + threadIdx.x] = {what.x + where.x, what.y + where.y};
}

// Adds `change`, if there is one, to the residual stream, and gives its layer norm. With `picks`, only those rows.
extern "C" __global__ void normalise(__half2* out, float2* x, const float2* change, const int* picks,
                                     const float2* gain, const float2* shift, float epsilon) {
  __shared__ float parts[2][32];
  int at = (picks ? picks[blockIdx.x] : blockIdx.x) * blockDim.x + threadIdx.x;
  float2 v = x[at], g = gain[threadIdx.x], s = shift[threadIdx.x];
  if (change) x[at] = v = {v.x + change[at].x, v.y + change[at].y};
  float mean = sum_of_block(v.x + v.y, parts[0]) / (2 * blockDim.x);
  v = {v.x - mean, v.y - mean};
  float scale = rsqrtf(sum_of_block(v.x * v.x + v.y * v.y, parts[1]) / (2 * blockDim.x) + epsilon);
  out[blockIdx.x * blockDim.x + threadIdx.x] = __floats2half2_rn(v.x * scale * g.x + s.x, v.y * scale * g.y + s.y);
}

// Stores each row's key and value.
extern "C" __global__ void remember(Cache cache, const Row* rows, const __half2* qkv) {
  Row row = rows[blockIdx.x];
  for (int half = 0; half < 2; half++) {
    auto* place = reinterpret_cast<__half2*>(cache.at(row.slot, row.position, half, threadIdx.x / 32));
    place[threadIdx.x % 32] = qkv[(blockIdx.x * 3 + 1 + half) * blockDim.x + threadIdx.x];
  }
}

struct alignas(16) Eight {
  __half at[8];
};

// A block takes one head of one row. Eight lanes share a position, and keep a running softmax of their own.
extern "C" __global__ void attend(__half* out, Cache cache, const Row* rows, const Eight* qkv) {
  constexpr int MOST_GROUPS = 32;
  __shared__ float peaks[MOST_GROUPS], totals[MOST_GROUPS], sums[MOST_GROUPS][HEAD];
  Row row = rows[blockIdx.x];
  int head = blockIdx.y, lane = threadIdx.x % 8, group = threadIdx.x / 8, groups = blockDim.x / 8;
  Eight query = qkv[(blockIdx.x * 3 * cache.heads + head) * 8 + lane];
  float peak = -CUDART_MAX_NORMAL_F, total = 0, sum[8] = {};
  for (int first = 0; first <= row.position; first += groups) {
    int position = min(first + group, row.position);
    Eight key = reinterpret_cast<const Eight*>(cache.at(row.slot, position, 0, head))[lane];
    Eight value = reinterpret_cast<const Eight*>(cache.at(row.slot, position, 1, head))[lane];
    float score = 0;
    for (int i = 0; i < 8; i++) score += float(query.at[i]) * float(key.at[i]);
    score = sum_of_lanes(score, 8) / 8;
    if (first + group > row.position) continue;
    float higher = fmaxf(peak, score), old = __expf(peak - higher), weight = __expf(score - higher);
    peak = higher, total = total * old + weight;
    for (int i = 0; i < 8; i++) sum[i] = sum[i] * old + weight * float(value.at[i]);
  }
  if (lane == 0) peaks[group] = peak, totals[group] = total;
  for (int i = 0; i < 8; i++) sums[group][lane * 8 + i] = sum[i];
  __syncthreads();
  for (int i = threadIdx.x; i < HEAD; i += blockDim.x) {
    for (int g = 0; g < groups; g++) peak = fmaxf(peak, peaks[g]);
    float above = 0, below = 0;
    for (int g = 0; g < groups; g++) {
      float weight = __expf(peaks[g] - peak);
      above += weight * sums[g][i], below += weight * totals[g];
    }
    out[(blockIdx.x * cache.heads + head) * HEAD + i] = above / below;
  }
}

// A thread takes eight elements.
extern "C" __global__ void gelu(Eight* hidden) {
  Eight eight = hidden[blockIdx.x * blockDim.x + threadIdx.x];
  for (__half& element : eight.at) {
    float v = element;
    element = v / (1 + __expf(-1.5957691f * (v + 0.044715f * v * v * v)));
  }
  hidden[blockIdx.x * blockDim.x + threadIdx.x] = eight;
}

struct Candidate {
  float logit;
  int token;

  // Of equals the lower token wins, so the result does not depend on the block's size.
  __device__ void meet(Candidate other) {
    if (other.logit > logit || (other.logit == logit && other.token < token)) *this = other;
  }

  __device__ void meet_lanes() {
    for (int distance = 16; distance > 0; distance /= 2)
      meet({__shfl_xor_sync(ALL_LANES, logit, distance), __shfl_xor_sync(ALL_LANES, token, distance)});
  }
};

// Notes the likeliest token after each picked row.
extern "C" __global__ void choose(int* latest, const float* logits, const int* picks, const Row* rows,
                                  int vocabulary, int stride) {
  __shared__ Candidate of_warps[32];
  Candidate best = {-CUDART_INF_F, 0};
  for (int token = threadIdx.x; token < vocabulary; token += blockDim.x)
    best.meet({logits[size_t(blockIdx.x) * stride + token], token});
  best.meet_lanes();
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = best;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  if (threadIdx.x < blockDim.x / 32) best = of_warps[threadIdx.x];
  best.meet_lanes();
  if (threadIdx.x == 0) latest[rows[picks[blockIdx.x]].slot] = best.token;
}
