// The window kernel for GPUs; window.h says what it computes. A thread makes one element of the
// C-ordered result at a time, so neighbouring threads read neighbouring terms. `inner` and `middle`
// are the axes that give the most terms; `middle` is -1 if there is no second one.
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

struct job { const char *a, *b; const window_axis *axes; int ndim, inner, middle; };

// The terms of any further axes are counted through by `turn`, and located anew for each. Arrays to
// remember them in would not fit the registers.
template <typename T, int KIND> WINDOW_FN T element(job j, i64 place) {
    total<T> sum;
    for (i64 turn = 0, turns = 1; turn < turns; turn++) {
        term_run inner = {1, 0, 0, 0, 0}, middle = inner;
        i64 a = 0, b = 0, rest_of_place = place, rest_of_turn = turn;
        turns = 1;
        for (int i = j.ndim - 1; i >= 0; i--) {
            term_run run = terms_of(j.axes + i, rest_of_place % j.axes[i].length);
            rest_of_place /= j.axes[i].length;
            if (run.count == 0) return 0;
            a += run.a, b += run.b;
            if (i == j.inner) inner = run;
            else if (i == j.middle) middle = run;
            else if (run.count > 1) {
                i64 at = rest_of_turn % run.count;
                rest_of_turn /= run.count, turns *= run.count;
                a += at * run.a_next, b += at * run.b_next;
            }
        }
        for (i64 i = 0; i < middle.count; i++, a += middle.a_next, b += middle.b_next)
            add_terms<T, KIND>(sum, j.a + a, j.b + b, inner);
    }
    return sum.value();
}

template <typename T>
WINDOW_FN void add_terms(T *out, const T *a, const T *b, const i64 *axes, int ndim, int inner,
                      int middle, int kind, i64 size) {
    job j = {(const char *)a, (const char *)b, (const window_axis *)axes, ndim, inner, middle};
    i64 step = (i64)gridDim.x * blockDim.x;
    for (i64 place = (i64)blockIdx.x * blockDim.x + threadIdx.x; place < size; place += step) {
        if (kind == TERM_VALUE) out[place] = element<T, TERM_VALUE>(j, place);
        else if (kind == TERM_PRODUCT) out[place] = element<T, TERM_PRODUCT>(j, place);
        else out[place] = element<T, TERM_SQUARED_GAP>(j, place);
    }
}

#define PARAMETERS(T) \
    T *out, const T *a, const T *b, const i64 *axes, int ndim, int inner, int middle, int kind, \
        i64 size
#define ARGUMENTS out, a, b, axes, ndim, inner, middle, kind, size

extern "C" __global__ void window_float32(PARAMETERS(float)) { add_terms(ARGUMENTS); }
extern "C" __global__ void window_float64(PARAMETERS(double)) { add_terms(ARGUMENTS); }
extern "C" __global__ void window_uint64(PARAMETERS(u64)) { add_terms(ARGUMENTS); }
