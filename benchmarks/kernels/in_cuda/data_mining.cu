// Searching, clustering and statistics in CUDA C++.

extern "C" __global__ void binary_search(
    const float* __restrict__ table, const float* __restrict__ keys, int* __restrict__ places,
    int table_length, int n
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        float key = keys[i];
        int low = 0, high = table_length;
        while (low < high) {
            int middle = (low + high) / 2;
            if (table[middle] < key) low = middle + 1;
            else high = middle;
        }
        places[i] = low;
    }
}

extern "C" __global__ void k_means(
    const float* __restrict__ points, const float* __restrict__ centres, int* __restrict__ labels,
    int n, int clusters, int features
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        int nearest = 0;
        float least = INFINITY;
        for (int c = 0; c < clusters; c++) {
            float distance = 0.0f;
            for (int f = 0; f < features; f++) {
                float difference = points[f * n + i] - centres[c * features + f];
                distance += difference * difference;
            }
            if (distance < least) nearest = c, least = distance;
        }
        labels[i] = nearest;
    }
}

extern "C" __global__ void covariance(
    const double* __restrict__ data, const double* __restrict__ means, double* __restrict__ out,
    int samples, int features
) {
    int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= j && j < features) {
        double total = 0.0;
        for (int k = 0; k < samples; k++)
            total += (data[k * features + i] - means[i]) * (data[k * features + j] - means[j]);
        out[i * features + j] = out[j * features + i] = total / (samples - 1);
    }
}
