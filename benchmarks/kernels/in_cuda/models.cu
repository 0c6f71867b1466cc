// Kernels for statistical and financial models in CUDA C++.

constexpr int STEPS = 256;
constexpr int UNKNOWNS = 8;

extern "C" __global__ void american_put(
    const double* __restrict__ spots, const double* __restrict__ strikes,
    const double* __restrict__ years, const double* __restrict__ volatilities, double rate,
    double* __restrict__ prices
) {
    __shared__ double payoffs[2 * STEPS + 1], values[2][STEPS + 1];
    int option = blockIdx.x, t = threadIdx.x, threads = blockDim.x;
    double spot = spots[option], strike = strikes[option];
    double dt = years[option] / STEPS;
    double jump = volatilities[option] * sqrt(dt);
    double up = exp(jump), down = exp(-jump), growth = exp(rate * dt);
    double chance = (growth - down) / (up - down);
    double rise = chance / growth, fall = (1.0 - chance) / growth;
    for (int k = t; k < 2 * STEPS + 1; k += threads) {
        payoffs[k] = fmax(strike - spot * exp(jump * (k - STEPS)), 0.0);
    }
    __syncthreads();
    for (int j = t; j <= STEPS; j += threads) values[STEPS % 2][j] = payoffs[2 * j];
    __syncthreads();
    for (int step = STEPS - 1; step >= 0; step--) {
        int now = step % 2, later = (step + 1) % 2;
        for (int j = t; j <= step; j += threads) {
            double held = rise * values[later][j + 1] + fall * values[later][j];
            values[now][j] = fmax(held, payoffs[STEPS + 2 * j - step]);
        }
        __syncthreads();
    }
    if (t == 0) prices[option] = values[0][0];
}

extern "C" __global__ void cholesky_solve(
    const float* __restrict__ matrices, const float* __restrict__ targets,
    float* __restrict__ solutions, int systems
) {
    int s = blockIdx.x * blockDim.x + threadIdx.x;
    if (s < systems) {
        const float* matrix = matrices + s * UNKNOWNS * UNKNOWNS;
        float lower[UNKNOWNS][UNKNOWNS], x[UNKNOWNS];
#pragma unroll
        for (int i = 0; i < UNKNOWNS; i++) {
#pragma unroll
            for (int j = 0; j <= i; j++) {
                float total = matrix[i * UNKNOWNS + j];
                for (int k = 0; k < j; k++) total -= lower[i][k] * lower[j][k];
                lower[i][j] = i == j ? sqrtf(total) : total / lower[j][j];
            }
        }
#pragma unroll
        for (int i = 0; i < UNKNOWNS; i++) {
            float total = targets[s * UNKNOWNS + i];
            for (int k = 0; k < i; k++) total -= lower[i][k] * x[k];
            x[i] = total / lower[i][i];
        }
#pragma unroll
        for (int i = UNKNOWNS - 1; i >= 0; i--) {
            float total = x[i];
            for (int k = i + 1; k < UNKNOWNS; k++) total -= lower[k][i] * x[k];
            x[i] = total / lower[i][i];
        }
#pragma unroll
        for (int i = 0; i < UNKNOWNS; i++) solutions[s * UNKNOWNS + i] = x[i];
    }
}

extern "C" __global__ void motif_scan(
    const unsigned char* __restrict__ bases, const float* __restrict__ motif,
    float* __restrict__ scores, int places, int width
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < places) {
        float forward = 0.0f, backward = 0.0f;
        for (int k = 0; k < width; k++) {
            int base = bases[i + k];
            forward += motif[4 * k + base];
            backward += motif[4 * (width - 1 - k) + 3 - base];
        }
        scores[i] = fmaxf(forward, backward);
    }
}

extern "C" __global__ void boosted_trees(
    const float* __restrict__ rows, const int* __restrict__ roots,
    const int* __restrict__ features, const float* __restrict__ thresholds,
    const int* __restrict__ lefts, const int* __restrict__ rights,
    const float* __restrict__ leaves, float* __restrict__ probabilities,
    int n, int columns, int trees
) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) {
        const float* row = rows + i * columns;
        float total = 0.0f;
        for (int tree = 0; tree < trees; tree++) {
            int node = roots[tree];
            while (features[node] >= 0) {
                node = row[features[node]] < thresholds[node] ? lefts[node] : rights[node];
            }
            total += leaves[node];
        }
        probabilities[i] = 1.0f / (1.0f + expf(-total));
    }
}
