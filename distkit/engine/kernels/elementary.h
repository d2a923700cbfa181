/* Logarithms and exponentials for variates.h. Two libms round differently, so these are built from
 * operations that IEEE 754 rounds correctly. FROZEN, as random.h is. */
#ifndef DISTKIT_ELEMENTARY_H
#define DISTKIT_ELEMENTARY_H

#ifdef __CUDACC__
/* Inlined into every distribution, these take NVRTC many seconds. */
#define VARIATE_FN static __device__ __attribute__((noinline))
#else
#define VARIATE_FN static inline
#endif

#define PI 0x1.921fb54442d18p+1
#define LOG_2 0x1.62e42fefa39efp-1
#define HALF_LOG_2_PI 0x1.d67f1c864beb5p-1
#define ENDLESS as_f64(0x7FF0000000000000ull)

VARIATE_FN double magnitude(double x) { return as_f64(as_u64(x) & 0x7FFFFFFFFFFFFFFFull); }

VARIATE_FN double round_down(double x) {
    if (!(magnitude(x) < 0x1p52)) return x;
    double whole = (double)(long long)x;
    return whole - (double)(whole > x);
}

/* For x >= 0, with the polynomial of squared_radius64. */
VARIATE_FN double ln(double x) {
    const u64 sqrt_half = 0x3FE6A09E667F3BCDull;
    int bias = 1023;
    if (!(x >= 0x1p-1022 && x < ENDLESS)) {
        if (x <= 0 || !(x < ENDLESS)) return x <= 0 ? -ENDLESS : x;
        x *= 0x1p64, bias += 64;
    }
    u64 bits = as_u64(x) + (0x3FF0000000000000ull - sqrt_half);
    double m = as_f64((bits & 0x000FFFFFFFFFFFFFull) + sqrt_half);
    double s = (m - 1) / (m + 1), q = s * s, qq = q * q;
    double top = (0x1.c71c62e5800a1p-3 + 0x1.7462b4ab2ef6bp-3 * q) +
                 (0x1.39fe606542ddep-3 + 0x1.2b584aae78a57p-3 * q) * qq;
    double rest = (2 + 0x1.5555555555558p-1 * q) +
                  (0x1.99999999952e2p-2 + 0x1.2492492df148dp-2 * q) * qq;
    return ((int)(bits >> 52) - bias) * LOG_2 + (rest + top * (qq * qq)) * s;
}

/* Taylor's series, for the remainder after a multiple of log 2. */
VARIATE_FN double e_to(double x) {
    if (!(magnitude(x) < 750)) return x < 0 ? 0 : x * ENDLESS;
    double k = (x * (1 / LOG_2) + 0x1.8p52) - 0x1.8p52;
    double r = (x - k * 0x1.62e42feep-1) - k * 0x1.a39ef35793c76p-33, q = r * r, qq = q * q;
    double a = (1. / 2 + r * (1. / 6)) + q * (1. / 24 + r * (1. / 120));
    double b = (1. / 720 + r * (1. / 5040)) + q * (1. / 40320 + r * (1. / 362880));
    double c = (1. / 3628800 + r * (1. / 39916800)) + q * (1. / 479001600 + r * (1. / 6227020800));
    int half = (int)k / 2; /* 2^k itself may be out of range */
    double y = 1 + (r + q * (a + qq * (b + qq * c)));
    return y * as_f64((u64)(1023 + half) << 52) * as_f64((u64)(1023 + (int)k - half) << 52);
}

/* log(1 + x) and exp(x) - 1. Each divides out the error of rounding its sum. */
VARIATE_FN double ln_1_plus(double x) {
    double u = 1 + x;
    return u == 1 ? x : ln(u) * (x / (u - 1));
}

VARIATE_FN double e_to_less_1(double x) {
    double u = e_to(x);
    return u == 1 ? x : magnitude(x) > 1 ? u - 1 : (u - 1) * (x / ln(u));
}

#define FEW_FACTORS 16

/* log k! less (k + 1/2) log k - k + log(2 pi) / 2, for k >= FEW_FACTORS. */
VARIATE_FN double stirling_rest(double k) {
    double r = 1 / k, q = r * r;
    return r * (1. / 12 - q * (1. / 360 - q * (1. / 1260 - q * (1. / 1680 - q * (1. / 1188)))));
}

VARIATE_FN double ln_factorial(double k) {
    if (k >= FEW_FACTORS) return (k + 0.5) * ln(k) - k + HALF_LOG_2_PI + stirling_rest(k);
    static const double logarithms[FEW_FACTORS] = {
        0, 0, 0x1.62e42fefa39efp-1, 0x1.cab0bfa2a2002p+0,
        0x1.96ca77c922cf9p+1, 0x1.326643c4479c9p+2, 0x1.a51273acf01cap+2, 0x1.10ce1f32dcc30p+3,
        0x1.5358e82fcb70dp+3, 0x1.99a8921a7f7cfp+3, 0x1.e357590954d15p+3, 0x1.180973f3a8d74p+4,
        0x1.3fcba16d50143p+4, 0x1.68d5a9c3b32cep+4, 0x1.930f3df162a42p+4, 0x1.be636a63fd346p+4};
    return logarithms[(int)k];
}

/* log((m + more)! / m!), without the cancellation of two large logarithms. */
VARIATE_FN double ln_rising(double m, double more) {
    double k = m + more;
    if (k < FEW_FACTORS || m < FEW_FACTORS) return ln_factorial(k) - ln_factorial(m);
    double rests = stirling_rest(k) - stirling_rest(m);
    return (k + 0.5) * ln_1_plus(more / m) + more * (ln(m) - 1) + rests;
}

#endif
