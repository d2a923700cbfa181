// The window kernel for GPUs; window.h says what it computes. A thread makes one element of the
// C-ordered result at a time, so neighbouring threads read neighbouring terms. `inner` is the axis
// that gives the most terms, whose loop stays in registers.
#include "window.h"

typedef unsigned long long u64;

// Terms are added in their own type in runs of this many, and the runs in a `total`.
#define RUN 16

template <typename T> struct total {
    T sum = 0;
    __device__ void add(T run) { sum += run; }
    __device__ T value() const { return sum; }
};

template <> struct total<float> {
    double sum = 0;
    __device__ void add(float run) { sum += run; }
    __device__ float value() const { return (float)sum; }
};

// There is no wider type, so what each addition rounds away is kept apart.
template <> struct total<double> {
    double sum = 0, lost = 0;
    __device__ void add(double run) {
        double next = sum + run, taken = next - sum;
        lost += (sum - (next - taken)) + (run - taken);
        sum = next;
    }
    // After an infinite term `lost` is NaN, and `sum` is the answer.
    __device__ double value() const { return lost == lost ? sum + lost : sum; }
};

template <typename T, int KIND> WINDOW_FN T term(const char *a, const char *b) {
    T value = *(const T *)a;
    if (KIND == TERM_PRODUCT) value *= *(const T *)b;
    if (KIND == TERM_SQUARED_GAP) value -= *(const T *)b, value *= value;
    return value;
}

template <typename T, int KIND>
WINDOW_FN void add_terms(total<T> &sum, const char *a, const char *b, term_run terms) {
    for (i64 left = terms.count; left > 0; left -= RUN) {
        T run = 0;
        for (int i = 0, count = left < RUN ? (int)left : RUN; i < count; i++) {
            run += term<T, KIND>(a, b);
            a += terms.a_next, b += terms.b_next;
        }
        sum.add(run);
    }
}

template <typename T, int KIND>
WINDOW_FN T element(const char *a, const char *b, const window_axis *axes, int ndim, int inner,
                    i64 place) {
    term_run runs[MAX_AXES], innermost = {};
    i64 at[MAX_AXES], a_offset = 0, b_offset = 0;
    int used = 0;
    for (int i = ndim - 1; i >= 0; i--) {
        term_run run = terms_of(axes + i, place % axes[i].length);
        place /= axes[i].length;
        if (run.count == 0) return 0;
        a_offset += run.a, b_offset += run.b;
        if (i == inner) innermost = run;
        else if (run.count > 1) at[used] = 0, runs[used++] = run;
    }
    total<T> sum;
    do add_terms<T, KIND>(sum, a + a_offset, b + b_offset, innermost);
    while (next_terms(runs, used, at, &a_offset, &b_offset));
    return sum.value();
}

template <typename T>
WINDOW_FN void gather(T *out, const T *first, const T *second, const i64 *table, int ndim,
                      int inner, int kind, i64 size) {
    const char *a = (const char *)first, *b = (const char *)second;
    const window_axis *axes = (const window_axis *)table;
    i64 step = (i64)gridDim.x * blockDim.x;
    for (i64 place = (i64)blockIdx.x * blockDim.x + threadIdx.x; place < size; place += step) {
        if (kind == TERM_VALUE) out[place] = element<T, TERM_VALUE>(a, b, axes, ndim, inner, place);
        else if (kind == TERM_PRODUCT)
            out[place] = element<T, TERM_PRODUCT>(a, b, axes, ndim, inner, place);
        else out[place] = element<T, TERM_SQUARED_GAP>(a, b, axes, ndim, inner, place);
    }
}

extern "C" __global__ void window_float32(float *out, const float *a, const float *b,
                                          const i64 *axes, int ndim, int inner, int kind,
                                          i64 size) {
    gather(out, a, b, axes, ndim, inner, kind, size);
}

extern "C" __global__ void window_float64(double *out, const double *a, const double *b,
                                          const i64 *axes, int ndim, int inner, int kind,
                                          i64 size) {
    gather(out, a, b, axes, ndim, inner, kind, size);
}

extern "C" __global__ void window_uint64(u64 *out, const u64 *a, const u64 *b, const i64 *axes,
                                         int ndim, int inner, int kind, i64 size) {
    gather(out, a, b, axes, ndim, inner, kind, size);
}
