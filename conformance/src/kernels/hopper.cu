// Built for sm_90, which has clusters and tensor maps.

struct alignas(64) TensorMap {
    char opaque[128];
};

// Each block gives the index of the next block of its cluster, which it reads from that one's shared memory.
extern "C" __global__ void next_in_cluster(int* out) {
    __shared__ int index;
    index = blockIdx.x;
    __cluster_barrier_arrive(), __cluster_barrier_wait();
    out[blockIdx.x] = *(int*)__cluster_map_shared_rank(&index, (__clusterRelativeBlockRank() + 1) % __clusterSizeInBlocks());
    __cluster_barrier_arrive(), __cluster_barrier_wait();
}

// One thread moves a tile of 128 bytes, from a row and a column of one matrix to the start of another.
extern "C" __global__ void move_tile(const __grid_constant__ TensorMap to, const __grid_constant__ TensorMap from, int row, int column) {
    __shared__ alignas(256) char tile[128];
    __shared__ long long full;
    asm volatile(R"({
        .reg .pred done;
        mbarrier.init.shared.b64 [%1], 1;
        fence.proxy.async;
        mbarrier.arrive.expect_tx.shared.b64 _, [%1], 128;
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%3, {%5, %4}], [%1];
    again:
        mbarrier.try_wait.parity.shared.b64 done, [%1], 0;
        @!done bra again;
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%2, {0, 0}], [%0];
        cp.async.bulk.commit_group;
        cp.async.bulk.wait_group 0;
    })" ::"r"((unsigned)__cvta_generic_to_shared(tile)), "r"((unsigned)__cvta_generic_to_shared(&full)),
        "l"(&to), "l"(&from), "r"(row), "r"(column) : "memory");
}
