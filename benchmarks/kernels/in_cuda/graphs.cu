// Graph kernels in CUDA C++.

extern "C" __global__ void breadth_first(
    const int* __restrict__ starts, const int* __restrict__ targets,
    const bool* __restrict__ frontier, const bool* __restrict__ visited, int depth,
    int* __restrict__ distances, bool* __restrict__ reached, int n
) {
    int v = blockIdx.x * blockDim.x + threadIdx.x;
    if (v < n && frontier[v]) {
        int end = starts[v + 1];
        for (int edge = starts[v]; edge < end; edge++) {
            int w = targets[edge];
            if (!visited[w]) {
                distances[w] = depth + 1;
                reached[w] = true;
            }
        }
    }
}

extern "C" __global__ void triangle_count(
    const int* __restrict__ starts, const int* __restrict__ targets, int* __restrict__ triangles,
    int n
) {
    int v = blockIdx.x * blockDim.x + threadIdx.x;
    if (v < n) {
        int count = 0, end = starts[v + 1];
        for (int edge = starts[v]; edge < end; edge++) {
            int w = targets[edge];
            int a = edge + 1, b = starts[w], other_end = starts[w + 1];
            while (a < end && b < other_end) {
                int ours = targets[a], theirs = targets[b];
                if (ours == theirs) count++;
                if (ours <= theirs) a++;
                if (ours >= theirs) b++;
            }
        }
        triangles[v] = count;
    }
}
