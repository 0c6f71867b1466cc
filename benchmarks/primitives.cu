// What benchmarks/primitives.py compares with: CUB, with all its memory allocated beforehand.
#include <cub/cub.cuh>

struct Call {
    void *keys, *out, *spare, *indices, *extra, *scratch;
    long long *count, *host_count;
    size_t bytes;
    int size, segments;
};

static __global__ void widen(const int* narrow, long long* wide, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (2 * i < size) {
        int2 pair = ((const int2*)narrow)[i];
        ((longlong2*)wide)[i] = {pair.x, pair.y};
    }
}

struct IsPositive {
    __device__ bool operator()(float x) const { return x > 0; }
};

static int read_count(Call* c) {
    return cudaMemcpyAsync(c->host_count, c->count, 8, cudaMemcpyDeviceToHost) ||
           cudaStreamSynchronize(0);
}

template <class Key> static int sort(Call* c, void* out) {
    return cub::DeviceRadixSort::SortKeys(c->scratch, c->bytes, (Key*)c->keys, (Key*)out, c->size);
}

template <class Key, class Index> static int sort_pairs(Call* c, void* out) {
    return cub::DeviceRadixSort::SortPairs(c->scratch, c->bytes, (Key*)c->keys, (Key*)c->spare,
                                           (Index*)c->indices, (Index*)out, c->size);
}

// An argsort gives int64. It moves those, or it moves int32 and widens them at the end.
#define SORTS(name, Key)                                                                        \
    extern "C" int sort_##name(Call* c) { return sort<Key>(c, c->out); }                        \
    extern "C" int argsort_##name(Call* c) { return sort_pairs<Key, long long>(c, c->out); }    \
    extern "C" int narrow_argsort_##name(Call* c) {                                             \
        int error = sort_pairs<Key, int>(c, c->extra);                                          \
        widen<<<(c->size + 511) / 512, 256>>>((int*)c->extra, (long long*)c->out, c->size);     \
        return error;                                                                           \
    }

SORTS(int32, int)
SORTS(float32, float)
SORTS(int64, long long)
SORTS(float64, double)

extern "C" int unique_int32(Call* c) {
    return sort<int>(c, c->spare) ||
           cub::DeviceSelect::Unique(c->scratch, c->bytes, (int*)c->spare, (int*)c->out, c->count,
                                     c->size) ||
           read_count(c);
}

extern "C" int filter_float32(Call* c) {
    return cub::DeviceSelect::If(c->scratch, c->bytes, (float*)c->keys, (float*)c->out, c->count,
                                 c->size, IsPositive{}) ||
           read_count(c);
}

extern "C" int argmax_float32(Call* c) {
    return cub::DeviceReduce::ArgMax(c->scratch, c->bytes, (float*)c->keys, (float*)c->spare,
                                     (long long*)c->out, c->size);
}

extern "C" int segmented_sum_float32(Call* c) {
    int* offsets = (int*)c->indices;
    return cub::DeviceSegmentedReduce::Sum(c->scratch, c->bytes, (float*)c->keys, (float*)c->out,
                                           c->segments, offsets, offsets + 1);
}

extern "C" int scan_float32(Call* c) {
    return cub::DeviceScan::InclusiveSum(c->scratch, c->bytes, (float*)c->keys, (float*)c->out,
                                         c->size);
}
