// Dynamic programming in CUDA C++.

constexpr int THREADS = 256;
constexpr int FAR = 1000000000;
constexpr int LETTERS = 24;

extern "C" __global__ void pathfinder(
    const int* __restrict__ wall, const int* __restrict__ before, int* __restrict__ after,
    int rows, int width
) {
    __shared__ int costs[2][THREADS];
    int t = threadIdx.x, block = blockIdx.x;
    int j = block * (THREADS - 2 * rows) - rows + t;
    bool inside = 0 <= j && j < width;
    costs[0][t] = inside ? before[j] : FAR;
    __syncthreads();
    int left = max(t - 1, 0), right = min(t + 1, THREADS - 1);
    for (int row = 0; row < rows; row++) {
        int old = row % 2;
        int best = min(min(costs[old][left], costs[old][t]), costs[old][right]);
        costs[1 - old][t] = inside ? best + wall[row * width + j] : FAR;
        __syncthreads();
    }
    if (inside && rows <= t && t < THREADS - rows) after[j] = costs[rows % 2][t];
}

extern "C" __global__ void edit_distance(
    const unsigned char* __restrict__ words, const unsigned char* __restrict__ query,
    int* __restrict__ distances, int n, int query_length
) {
    int w = blockIdx.x * blockDim.x + threadIdx.x;
    if (w < n) {
        int row[LETTERS + 1];
#pragma unroll
        for (int j = 0; j <= LETTERS; j++) row[j] = j;
        for (int i = 0; i < query_length; i++) {
            int diagonal = row[0];
            row[0] = i + 1;
#pragma unroll
            for (int j = 0; j < LETTERS; j++) {
                int above = row[j + 1];
                int cost = words[w * LETTERS + j] == query[i] ? 0 : 1;
                row[j + 1] = min(min(above + 1, row[j] + 1), diagonal + cost);
                diagonal = above;
            }
        }
        distances[w] = row[LETTERS];
    }
}

extern "C" __global__ void floyd_warshall(int* __restrict__ distances, int k, int n) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && j < n) {
        int through = distances[i * n + k] + distances[k * n + j];
        if (through < distances[i * n + j]) distances[i * n + j] = through;
    }
}
