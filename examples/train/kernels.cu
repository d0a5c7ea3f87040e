// The kernels of a character-level language model. Every sum has a fixed order and none uses
// atomics, so a run gives the same bits under any schedule.

#include <math.h>

constexpr int TILE = 4;
constexpr int WARP = 32;

__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// x[i] = table[tokens[i]], for rows of `width` values: `count` values in all.
extern "C" __global__ void embed(const float* table, const int* tokens, float* x, int width, int count) {
    int i = thread_index();
    if (i < count) x[i] = table[tokens[i / width] * width + i % width];
}

// d_table[tokens[i]] += d_x[i]. A thread owns a column, so repeated tokens cannot collide.
extern "C" __global__ void embed_backward(const float* d_x, const int* tokens, float* d_table,
                                          int width, int token_count) {
    int column = thread_index();
    if (column >= width) return;
    for (int i = 0; i < token_count; i++) d_table[tokens[i] * width + column] += d_x[i * width + column];
}

// out[m,n] = a[m,k] b[k,n] + bias[n], with a tile of `out` for each thread. The strides let either
// input be transposed, and `bias` may be null.
extern "C" __global__ void multiply(const float* a, int a_row_stride, int a_column_stride,
                                    const float* b, int b_row_stride, int b_column_stride,
                                    const float* bias, float* out, int m, int n, int k) {
    int tiles_across = (n + TILE - 1) / TILE;
    int top = thread_index() / tiles_across * TILE, left = thread_index() % tiles_across * TILE;
    if (top >= m) return;

    // A tile that overhangs an edge repeats the last row or column, and does not store it.
    const float *rows[TILE], *columns[TILE];
    for (int i = 0; i < TILE; i++) {
        rows[i] = a + min(top + i, m - 1) * a_row_stride;
        columns[i] = b + min(left + i, n - 1) * b_column_stride;
    }
    float sums[TILE][TILE] = {};
    for (int step = 0; step < k; step++) {
        for (int i = 0; i < TILE; i++) {
            for (int j = 0; j < TILE; j++) sums[i][j] = fmaf(*rows[i], *columns[j], sums[i][j]);
        }
        for (int i = 0; i < TILE; i++) {
            rows[i] += a_column_stride;
            columns[i] += b_row_stride;
        }
    }
    for (int j = 0; j < TILE && left + j < n; j++) {
        float offset = bias ? bias[left + j] : 0.0f;
        for (int i = 0; i < TILE && top + i < m; i++) out[(top + i) * n + left + j] = sums[i][j] + offset;
    }
}

extern "C" __global__ void sum_columns(const float* matrix, float* sums, int rows, int columns) {
    int column = thread_index();
    if (column >= columns) return;
    float sum = 0.0f;
    for (int row = 0; row < rows; row++) sum += matrix[row * columns + column];
    sums[column] = sum;
}

extern "C" __global__ void activate(float* x, int count) {
    int i = thread_index();
    if (i < count) x[i] = tanhf(x[i]);
}

// Takes a gradient back through `activate`, given that kernel's result.
extern "C" __global__ void activate_backward(const float* y, float* gradient, int count) {
    int i = thread_index();
    if (i < count) gradient[i] *= 1.0f - y[i] * y[i];
}

// One warp for each row of logits: gives the row's loss, and the gradient of the mean loss.
extern "C" __global__ void cross_entropy(const float* logits, const int* targets, float* losses,
                                         float* d_logits, int rows, int classes) {
    int row = thread_index() / WARP, lane = threadIdx.x % WARP;
    if (row >= rows) return;
    logits += row * classes;
    d_logits += row * classes;

    float peak = -INFINITY, total = 0.0f;
    for (int c = lane; c < classes; c += WARP) peak = fmaxf(peak, logits[c]);
    for (int gap = WARP / 2; gap > 0; gap /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, gap));
    for (int c = lane; c < classes; c += WARP) total += d_logits[c] = expf(logits[c] - peak);
    for (int gap = WARP / 2; gap > 0; gap /= 2) total += __shfl_xor_sync(~0u, total, gap);

    int target = targets[row];
    for (int c = lane; c < classes; c += WARP) d_logits[c] = (d_logits[c] / total - (c == target)) / rows;
    if (lane == 0) losses[row] = logf(total) + peak - logits[target];
}

// One step of Adam. `rate` includes the correction for the moments' start at zero.
extern "C" __global__ void adam(float* weights, float* means, float* squares, const float* gradients,
                                float rate, float mean_decay, float square_decay, int count) {
    int i = thread_index();
    if (i >= count) return;
    float gradient = gradients[i];
    float mean = means[i] = mean_decay * means[i] + (1.0f - mean_decay) * gradient;
    float square = squares[i] = square_decay * squares[i] + (1.0f - square_decay) * gradient * gradient;
    weights[i] -= rate * mean / (sqrtf(square) + 1e-6f);
}
