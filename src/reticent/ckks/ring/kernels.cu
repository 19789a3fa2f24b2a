// The four kernels of backend.py. modular.py explains the arithmetic and its bounds.
// Compile with --fmad=false.

typedef long long Word;

constexpr int LOG_TILE = 11;
constexpr int TARGETS_PER_THREAD = 8;

struct Modulus {
    double q, inverse;

    __device__ double reduce(double x) const {
        const double rounder = 6755399441055744.0;  // 1.5 * 2^52
        return fma(fma(x, inverse, rounder) - rounder, -q, x);
    }

    __device__ double multiply(double x, double w) const {
        const double product = x * w;
        return reduce(product) + fma(x, w, -product);
    }
};

struct Summation {
    double offset;
    int group;

    __device__ explicit Summation(double largest) {
        const int b = max(ilogb(largest) + 1, 80), g = (104 - b) / 2;
        offset = ldexp(3.0, b + g);
        group = 1 << g;
    }
};

struct Sum {
    double high, low;

    __device__ void accumulate(double x, double y) {
        const double total = fma(x, y, high);
        low += fma(x, y, high - total);
        high = total;
    }

    __device__ void fold(double offset, Modulus q) {
        const double multiple = high - offset;
        low = fma(rint(multiple * q.inverse), -q.q, multiple) + q.reduce(low);
        high = offset;
    }
};

// A transform is two passes over tiles in shared memory. See a limb as a matrix whose rows are one
// tile long: the pass "across" takes a few whole columns, and the other pass takes one row.
struct Row {
    Word prime;
    const double* twiddles;
    double* target;
    const double* source;
    Word factor;
};

struct Tile {
    int log_degree, log_size, log_columns;

    __device__ Tile(int log_degree, bool across)
        : log_degree(log_degree),
          log_size(min(log_degree, LOG_TILE)),
          log_columns(across ? 2 * LOG_TILE - log_degree : log_size) {}

    // The place in the limb of the tile's entry i.
    __device__ int place(int i) const {
        const int column = (blockIdx.x << log_columns) + (i & ((1 << log_columns) - 1));
        return ((i >> log_columns) << LOG_TILE) + column;
    }

    // One stage, on entries that are 2^log_half apart in the tile. Values stay under q in size.
    template <bool forward>
    __device__ void stage(double* values, int log_half, const double* twiddles, Modulus q) const {
        const int half = 1 << log_half, log_block = log_half + 1 + log_size - log_columns;
        __syncthreads();
        for (int k = threadIdx.x; k < 1 << (log_size - 1); k += blockDim.x) {
            const int i = 2 * k - (k & (half - 1));
            const double w = twiddles[((1 << log_degree) + place(i)) >> log_block];
            const double x = values[i], y = values[i + half];
            if (forward) {
                const double product = q.multiply(y, w);
                values[i] = q.reduce(x + product);
                values[i + half] = q.reduce(x - product);
            } else {
                values[i] = q.reduce(x + y);
                values[i + half] = q.multiply(x - y, w);
            }
        }
    }
};

extern "C" __global__ void forward(const Row* rows, Word log_degree, Word across) {
    __shared__ double values[1 << LOG_TILE];
    const Row row = rows[blockIdx.y];
    const Modulus q = {double(row.prime), 1.0 / row.prime};
    const Tile tile(log_degree, across);
    for (int i = threadIdx.x; i < 1 << tile.log_size; i += blockDim.x)
        values[i] = row.target[tile.place(i)];
    for (int h = tile.log_size - 1; h >= (across ? tile.log_columns : 0); h--)
        tile.stage<true>(values, h, row.twiddles, q);
    __syncthreads();
    for (int i = threadIdx.x; i < 1 << tile.log_size; i += blockDim.x) {
        const int j = tile.place(i);
        const double addend = row.source && !across ? q.multiply(row.source[j], row.factor) : 0.0;
        row.target[j] = q.reduce(values[i] + addend);
    }
}

extern "C" __global__ void inverse(const Row* rows, Word log_degree, Word across) {
    __shared__ double values[1 << LOG_TILE];
    const Row row = rows[blockIdx.y];
    const Modulus q = {double(row.prime), 1.0 / row.prime};
    const Tile tile(log_degree, across);
    for (int i = threadIdx.x; i < 1 << tile.log_size; i += blockDim.x) {
        const int j = tile.place(i);
        values[i] = across ? row.target[j] : q.multiply(row.source[j], row.factor);
    }
    for (int h = across ? tile.log_columns : 0; h < tile.log_size; h++)
        tile.stage<false>(values, h, row.twiddles, q);
    __syncthreads();
    for (int i = threadIdx.x; i < 1 << tile.log_size; i += blockDim.x)
        row.target[tile.place(i)] = q.reduce(values[i]);
}

struct Total {
    double* target;
    Word first_term, last_term;
    const unsigned short* places;
};

struct Term {
    const double* x;
    Word x_shift;
    const double* y;
    Word y_shift, first_limb, last_limb;
};

// The terms follow the totals in one table.
extern "C" __global__ void products(const double* primes, const Total* totals, Word degree) {
    const Term* terms = reinterpret_cast<const Term*>(totals + gridDim.x);
    const Total total = totals[blockIdx.x];
    const int limb = blockIdx.z, start = limb * degree;
    const Modulus q = {primes[limb], 1.0 / primes[limb]};
    const Summation plan(q.q * q.q / 4);
    for (int i = blockIdx.y * blockDim.x + threadIdx.x; i < degree; i += gridDim.y * blockDim.x) {
        Sum sum = {plan.offset, 0.0};
        int pending = 0;
        for (int t = total.first_term; t < total.last_term; t++) {
            const Term term = terms[t];
            if (limb < term.first_limb || limb >= term.last_limb) continue;
            if (pending++ == plan.group) sum.fold(plan.offset, q), pending = 1;
            const int j = start + i;
            sum.accumulate(term.x[j >> term.x_shift], term.y[j >> term.y_shift]);
        }
        sum.fold(plan.offset, q);
        total.target[start + (total.places ? total.places[i] : i)] = q.reduce(sum.low);
    }
}

struct Limb {
    double* values;
    Word prime;
};

// The targets follow the sources in `limbs`, and `inverses` has 1/q for each of both.
extern "C" __global__ void mix(const Limb* limbs, const double* inverses, const double* matrix,
                               double largest, Word sources, Word targets, Word columns,
                               Word degree) {
    const Summation plan(largest);
    for (int j = blockIdx.y * blockDim.x + threadIdx.x; j < degree; j += gridDim.y * blockDim.x) {
        Sum sums[TARGETS_PER_THREAD];
        int rows[TARGETS_PER_THREAD];  // past the end, the last target is simply computed again
#pragma unroll
        for (int k = 0; k < TARGETS_PER_THREAD; k++) {
            sums[k] = {plan.offset, 0.0};
            rows[k] = min(int(blockIdx.x) * TARGETS_PER_THREAD + k, int(targets) - 1);
        }
        double wraps = 0.0;
        for (int first = 0; first < columns; first += plan.group) {
            const int last = min(first + plan.group, int(columns));
            for (int i = first; i < last; i++) {
                const double x = i < sources ? limbs[i].values[j] : rint(wraps);
                wraps = fma(x, inverses[i], wraps);
#pragma unroll
                for (int k = 0; k < TARGETS_PER_THREAD; k++)
                    sums[k].accumulate(x, matrix[rows[k] * int(columns) + i]);
            }
#pragma unroll
            for (int k = 0; k < TARGETS_PER_THREAD; k++) {
                const int t = sources + rows[k];
                const Modulus q = {double(limbs[t].prime), inverses[t]};
                sums[k].fold(plan.offset, q);
                if (last == columns) limbs[t].values[j] = q.reduce(sums[k].low);
            }
        }
    }
}
