// Enough of CUDA to compile a kernel as host C++, and to run its threads one after another. That
// is right for kernels whose threads do not talk to each other; others fail to compile here.
#include <math.h>

#include <cstddef>
#include <type_traits>
#include <utility>

#define __CUDACC__
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define __fadd_rn(a, b) ((a) + (b))
#define __dadd_rn(a, b) ((a) + (b))
#define __fsub_rn(a, b) ((a) - (b))
#define __dsub_rn(a, b) ((a) - (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __fsqrt_rn __builtin_sqrtf
#define __dsqrt_rn __builtin_sqrt
#define __umul64hi(a, b) ((unsigned long long)((unsigned __int128)(a) * (b) >> 64))
#define __umulhi(a, b) ((unsigned)((unsigned long long)(a) * (b) >> 32))
#define __clzll(x) ((x) ? __builtin_clzll(x) : 64)

static thread_local struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

// A parameter as NumPy's kind and size; for a pointer, those of what it points to, after a '*'.
template <typename T> char *describe(char *text) {
    using Value = std::remove_pointer_t<T>;
    if (std::is_pointer_v<T>) *text++ = std::is_const_v<Value> ? '&' : '*';
    if constexpr (std::is_arithmetic_v<Value>) {
        char whole = std::is_same_v<const Value, const bool> ? 'b' : std::is_signed_v<Value> ? 'i' : 'u';
        *text++ = std::is_floating_point_v<Value> ? 'f' : whole;
        *text++ = '0' + sizeof(Value);
    }
    *text++ = ' ';
    return text;
}

template <typename... T> void signature(void (*)(T...), char *text) {
    ((text = describe<T>(text)), ...);
}

template <typename... T, std::size_t... I>
void call(void (*kernel)(T...), void **arguments, std::index_sequence<I...>) {
    kernel(*(T *)arguments[I]...);
}

// Backwards, so that a kernel cannot count on the order that a CPU loop would have.
template <typename... T>
void run(void (*kernel)(T...), unsigned blocks, unsigned threads, void **arguments) {
    gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;)
        for (threadIdx.x = threads; threadIdx.x--;)
            call(kernel, arguments, std::index_sequence_for<T...>{});
}

}  // namespace shim

#define EXPORT(kernel)                                                                       \
    extern "C" void signature_##kernel(char *text) { shim::signature(kernel, text); }        \
    extern "C" void run_##kernel(unsigned blocks, unsigned threads, void **arguments) {      \
        shim::run(kernel, blocks, threads, arguments);                                       \
    }
