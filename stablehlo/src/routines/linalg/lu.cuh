// LU factors with partial pivoting, of M by N matrices. Pivots count from zero.
constexpr int LU_PANEL = 32;

// As LAPACK measures it. A NaN counts as -1, so it wins only among its like.
template <class T> INLINE Real<T> pivot_size(T x) { return fmax(fabs(real_part(x)) + fabs(imaginary_part(x)), Real<T>(-1)); }

template <class T> INLINE T lu_factor(T x, T pivot) { return pivot == T(0) ? x : x / pivot; }

// Takes the pivot's row, whose elements `upper` gives, out of row r. No load of a chunk waits for one of its stores.
template <int CHUNK, class T, class Offset, class F> INLINE void lu_eliminate(Matrix<T, Offset> a, int r, int j, int width, F upper) {
    const T factor = a(r, j) = lu_factor(a(r, j), upper(j));
    for (int c = j + 1; c < width; c += CHUNK) {
        T updated[CHUNK];
        UNROLL for (int i = 0; i < CHUNK; ++i) {
            const int column = min(c + i, width - 1);
            updated[i] = multiply_add(-factor, upper(column), a(r, column));
        }
        UNROLL for (int i = 0; i < CHUNK; ++i)
            if (c + i < width) a(r, c + i) = updated[i];
    }
}

// Factorises `width` columns from `first`, in shared memory. Each thread keeps to its own rows.
template <class T, int M, int N, u64 BATCH, int THREADS>
INLINE void lu_panel(T* matrices, i32* pivots, int first, int width) {
    typedef Subgroup<THREADS> subgroup;
    constexpr int PIVOTS = M < N ? M : N;
    const int rows = M - first;
    on_panel<T, M, N, BATCH, THREADS, true>(matrices, first, width, [&](auto a, u64 problem) {
        for (int j = 0; j < min(rows, width); ++j) {
            Real<T> best = -1;
            int pivot = j;
            for (int r = subgroup::rank(); r < rows; r += THREADS) {
                const Real<T> size = pivot_size(a(r, j));
                if (r >= j && size > best) best = size, pivot = r;
            }
            pivot = subgroup::reduce(best == subgroup::largest(best) ? pivot : M, [](int a, int b) { return min(a, b); });
            if (subgroup::rank() == 0 && problem < BATCH) pivots[problem * PIVOTS + first + j] = first + pivot;
            subgroup::sync();
            for (int c = subgroup::rank(); c < width; c += THREADS) {
                const T upper = a(j, c), lower = a(pivot, c);
                a(j, c) = lower, a(pivot, c) = upper;
            }
            subgroup::sync();
            for (int r = subgroup::rank(); r < rows; r += THREADS)
                if (r > j) lu_eliminate<32 / sizeof(T)>(a, r, j, width, [&](int c) { return a(j, c); });
        }
    });
}

// The swaps of a panel's rows, which a warp makes in one column at a time. Each lane has one pivot.
struct RowSwaps {
    int lane, pivot, width;
    // The rows that end up at `lane` and at `pivot`.
    int upper, lower;
    bool moves_lower;

    __device__ __forceinline__ RowSwaps(int pivot, int width)
        : lane(Subgroup<32>::rank()), pivot(pivot), width(width), upper(lane), lower(pivot) {
        moves_lower = pivot >= width && lane < width;
        for (int j = width - 1; j >= 0; --j) {
            const int partner = from_lane<32>(pivot, j);
            upper = upper == j ? partner : upper == partner ? j : upper;
            lower = lower == j ? partner : lower == partner ? j : lower;
            moves_lower &= j <= lane || partner != pivot;
        }
    }

    // The element that ends up at `lane` goes through `change`.
    template <class T, class F> __device__ __forceinline__ void apply(T* column, F change) const {
        const T kept = lane < width ? column[upper] : T(0), displaced = moves_lower ? column[lower] : T(0);
        __syncwarp();
        if (moves_lower) column[pivot] = displaced;
        const T changed = change(kept);
        if (lane < width) column[lane] = changed;
    }
};

// Turns a column into one of U. Each of the first `count` lanes has an element, and the `row` of `lower` that goes with it.
template <class T> INLINE T lu_substitute(T x, Matrix<T> lower, int row, int count) {
    constexpr int CHUNK = 128 / sizeof(T);
    const int lane = Subgroup<32>::rank();
    _Pragma("unroll 1") for (int from = 0; from < count; from += CHUNK) {
        T factors[CHUNK];
        UNROLL for (int j = 0; j < CHUNK; ++j) factors[j] = from + j < lane && lane < count ? lower(row, from + j) : T(0);
        UNROLL for (int j = 0; j < CHUNK; ++j) {
            const T known = from_lane<32>(x, from + j);
            if (from + j < lane) x = multiply_add(-factors[j], known, x);
        }
    }
    return x;
}

// A row that could be the next pivot. Of two that are as large, the one with the lower `order` wins. A size of
// -2 stands for no row.
template <class R> struct Candidate {
    R size;
    int order;

    __device__ __forceinline__ void challenge(Candidate other) {
        if (other.size > size || (other.size == size && other.order < order)) *this = other;
    }
    template <int LANES> __device__ __forceinline__ void become_best() {
        UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2)
            challenge({__shfl_xor_sync(WHOLE_WARP, size, distance), __shfl_xor_sync(WHOLE_WARP, order, distance)});
    }
};

// As `lu_panel`, by a block whose threads each hold ROWS rows of STRIP columns in registers. A column takes
// one barrier, since rows stay in their threads and only trade places. They move once, at the end.
template <class T, int M, int N, u64 BATCH, int THREADS, int ROWS, int STRIP>
INLINE void lu_strips(T* matrices, i32* pivots, int first, int width) {
    constexpr int WARPS = THREADS / 32;
    typedef Candidate<Real<T>> candidate;
    const Matrix<T> a{matrices + ((u64)blockIdx.x * N + first) * M + first, M};
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    // The part of U above the strip.
    __shared__ alignas(16) T above[LU_PANEL][STRIP];
    // Each warp's candidate, with its row. Columns take turns between two sets.
    __shared__ candidate candidates[2][WARPS];
    __shared__ alignas(16) T candidate_rows[2][WARPS][STRIP];
    __shared__ int candidate_homes[2][WARPS];

    auto home = [](int i) -> int { return i * THREADS + threadIdx.x; };
    int place[ROWS];
    UNROLL for (int i = 0; i < ROWS; ++i) place[i] = home(i) < M - first ? home(i) : -1;
    // In every warp, lane j learns the place that pivot j had, and where that row is in memory.
    int pivot = lane, pivot_home = 0;

    _Pragma("unroll 1") for (int left = 0; left < width; left += STRIP) {
        if (left > 0) {
            _Pragma("unroll 1") for (int c = warp; c < STRIP; c += WARPS) {
                const bool is_inside = lane < left && left + c < width;
                const T x = lu_substitute(is_inside ? a(pivot_home, left + c) : T(0), a, pivot_home, left);
                above[lane][c] = x;
                if (is_inside) a(pivot_home, left + c) = x;
            }
            __syncthreads();
        }
        T own[ROWS][STRIP];
        auto for_each = [&](auto visit) {
            UNROLL for (int i = 0; i < ROWS; ++i)
                UNROLL for (int c = 0; c < STRIP; ++c) visit(own[i][c], place[i] >= left && left + c < width, home(i), left + c);
        };
        for_each([&](T& it, bool is_inside, int row, int column) { it = is_inside ? a(row, column) : T(0); });
        _Pragma("unroll (ROWS < 16 ? 4 : 1)") for (int k = 0; k < left; ++k) {
            UNROLL for (int i = 0; i < ROWS; ++i) {
                const T factor = place[i] >= left ? a(home(i), k) : T(0);
                UNROLL for (int c = 0; c < STRIP; ++c) own[i][c] = multiply_add(-factor, above[k][c], own[i][c]);
            }
        }

        UNROLL for (int j = 0; j < STRIP; ++j) {
            const int next = left + j, turn = next % 2;
            if (next >= width) break;
            candidate best{-2, M};
            UNROLL for (int i = 0; i < ROWS; ++i)
                if (place[i] >= next) best.challenge({pivot_size(own[i][j]), place[i]});
            best.template become_best<32>();
            if (lane == 0) candidates[turn][warp] = {best.size, best.order * WARPS + warp};
            UNROLL for (int i = 0; i < ROWS; ++i) {
                if (place[i] != best.order) continue;
                candidate_homes[turn][warp] = home(i);
                UNROLL for (int c = j; c < STRIP; ++c) candidate_rows[turn][warp][c] = own[i][c];
            }
            __syncthreads();
            best = candidates[turn][lane % WARPS];
            best.template become_best<WARPS>();
            const int chosen = (u32)best.order / WARPS, winner = (u32)best.order % WARPS;
            if (lane == next) pivot = chosen, pivot_home = candidate_homes[turn][winner];
            T row[STRIP];
            UNROLL for (int c = j; c < STRIP; ++c) row[c] = candidate_rows[turn][winner][c];
            UNROLL for (int i = 0; i < ROWS; ++i) {
                place[i] = place[i] == chosen ? next : place[i] == next ? chosen : place[i];
                if (place[i] <= next) continue;
                own[i][j] = lu_factor(own[i][j], row[j]);
                UNROLL for (int c = j + 1; c < STRIP; ++c) own[i][c] = multiply_add(-own[i][j], row[c], own[i][c]);
            }
        }
        for_each([&](T it, bool is_inside, int row, int column) {
            if (is_inside) a(row, column) = it;
        });
        __syncthreads();
    }

    if (threadIdx.x < width) pivots[(u64)blockIdx.x * (M < N ? M : N) + first + lane] = first + pivot;
    const RowSwaps swaps(pivot, width);
    for (int c = warp; c < width; c += WARPS) swaps.apply(&a(0, c), [](T x) { return x; });
}

// One of the `width + 1` steps of a panel that is too tall for one block. It eliminates column j - 1, and leaves
// each block's candidate for column j to the next launch. Row j goes with them, since it will be swapped.
template <class T, int M, int N, u64 BATCH, int THREADS, int BLOCKS>
INLINE void lu_column(T* matrices, i32* pivots, T* candidate_rows, i32* candidate_places, int first, int width, int j) {
    constexpr int WARPS = THREADS / 32;
    typedef Candidate<Real<T>> candidate;
    const u64 problem = blockIdx.x / BLOCKS;
    const int block = blockIdx.x % BLOCKS, lane = threadIdx.x % 32, last = j - 1;
    const Matrix<T> a{matrices + (problem * N + first) * M + first, M};
    // Columns take turns between two sets. In each, row j comes after the blocks'.
    auto slot = [&](int column, int from) { return (problem * 2 + column % 2) * (BLOCKS + 1) + from; };
    __shared__ T upper[LU_PANEL], displaced[LU_PANEL];
    __shared__ candidate of_warps[WARPS];

    candidate chosen{-2, M}, best{-2, M};
    if (j > 0) {
        UNROLL for (int from = 0; from < BLOCKS; from += 32) {
            const u64 at = slot(last, min(from + lane, BLOCKS - 1));
            const candidate it{pivot_size(candidate_rows[at * LU_PANEL + last]), candidate_places[at]};
            if (it.order < M) chosen.challenge(it);
        }
        chosen.template become_best<32>();
        if (threadIdx.x < width) {
            upper[lane] = candidate_rows[slot(last, chosen.order / THREADS % BLOCKS) * LU_PANEL + lane];
            displaced[lane] = candidate_rows[slot(last, BLOCKS) * LU_PANEL + lane];
        }
        if (block == 0 && threadIdx.x == 0) pivots[problem * (M < N ? M : N) + first + last] = first + chosen.order;
        __syncthreads();
    }
    for (int r = block * THREADS + threadIdx.x; r < M - first; r += BLOCKS * THREADS) {
        if (r == last || r == chosen.order)
            for (int c = 0; c < width; ++c) a(r, c) = r == last ? upper[c] : displaced[c];
        if (r < j) continue;
        if (j > 0) lu_eliminate<128 / sizeof(T)>(a, r, last, width, [&](int c) { return upper[c]; });
        if (j < width) best.challenge({pivot_size(a(r, j)), r});
    }
    if (j == width) return;

    best.template become_best<32>();
    if (lane == 0) of_warps[threadIdx.x / 32] = best;
    __syncthreads();
    best = of_warps[lane % WARPS];
    best.template become_best<WARPS>();
    if (threadIdx.x == 0) candidate_places[slot(j, block)] = best.order;
    if (threadIdx.x >= width) return;
    const T offered = best.order < M ? a(best.order, lane) : T(0);
    if (block == 0) candidate_rows[slot(j, BLOCKS) * LU_PANEL + lane] = a(j, lane);
    candidate_rows[slot(j, block) * LU_PANEL + lane] = offered;
}

// Swaps the rows of the other columns as the panel's were, and solves for U's rows to its right. A warp
// takes a column.
template <class T, int M, int N, u64 BATCH> INLINE void lu_swap(const i32* pivots, T* matrices, int first, int width) {
    const u64 problem = Subgroup<32>::in_grid() / (N - width);
    if (problem >= BATCH) return;
    const int other = Subgroup<32>::in_grid() % (N - width), column = other < first ? other : other + width;
    const Matrix<T> a{matrices + problem * M * N + first, M};
    const int lane = Subgroup<32>::rank();
    const RowSwaps swaps(lane < width ? pivots[problem * (M < N ? M : N) + first + lane] - first : lane, width);
    swaps.apply(&a(0, column), [&](T x) { return column > first ? lu_substitute(x, {&a(0, first), M}, lane, width) : x; });
}

// Takes a whole panel out of what lies below it and to its right.
template <class T, int M, int N, u64 BATCH> INLINE void lu_update(T* matrices, int first) {
    typedef Product<T> tile;
    const Matrix<T> a{matrices + blockIdx.x % BATCH * M * N, M};
    const int next = first + LU_PANEL, tiles_down = (M - next + TILE<T> - 1) / TILE<T>;
    const int top = next + blockIdx.x / BATCH % tiles_down * TILE<T>;
    const int left = next + blockIdx.x / BATCH / tiles_down * TILE<T>;
    auto is_inside = [&](int row, int column) { return top + row < M && left + column < N; };
    T own[4][4];
    tile::for_each(own, [&](T& it, int row, int column) { it = is_inside(row, column) ? a(top + row, left + column) : T(0); });
    tile::template subtract<LU_PANEL, false, true>(
        own, [&](int row, int k) { return a(min(top + row, M - 1), first + k); },
        [&](int column, int k) { return a(first + k, min(left + column, N - 1)); });
    tile::for_each(own, [&](T it, int row, int column) {
        if (is_inside(row, column)) a(top + row, left + column) = it;
    });
}

// The row that ends up in each of M places. A pivot out of range swaps nothing.
template <int M, int PIVOTS, u64 BATCH, class P> INLINE void lu_permutation(P pivots, i32* permutations) {
    const u64 place = Subgroup<1>::in_grid(), problem = place / M;
    if (problem >= BATCH) return;
    int row = place % M;
    _Pragma("unroll 16") for (int j = PIVOTS - 1; j >= 0; --j) {
        const u32 pivot = pivots(problem * PIVOTS + j);
        const int partner = pivot < M ? pivot : j;
        row = row == j ? partner : row == partner ? j : row;
    }
    permutations[place] = row;
}
