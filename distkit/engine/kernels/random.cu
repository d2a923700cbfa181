// The random kernels for GPUs. A thread makes one Philox block at a time and stores its 16 bytes at
// once, so a warp writes 512 adjacent bytes. The arguments are those of _random.pyi, plus `rows`
// and `row_blocks`, the most blocks that one row touches.
#include "random.h"

template <typename T, int N> struct alignas(sizeof(T) * N) block_values { T at[N]; };

struct shard_box { u64 seed, draw, first, run, stride, rows, row_blocks; };

#define BOX_PARAMETERS u64 seed, u64 draw, u64 first, u64 run, u64 stride, u64 rows, u64 row_blocks
#define BOX shard_box{seed, draw, first, run, stride, rows, row_blocks}

STREAM_FN u64 first_task() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
STREAM_FN u64 task_step() { return (u64)gridDim.x * blockDim.x; }

// `make` turns a block's bits into its N values.
template <typename T, int N, typename Make> STREAM_FN void fill(T *out, shard_box box, Make make) {
    for (u64 task = first_task(); task < box.rows * box.row_blocks; task += task_step()) {
        u64 row = box.rows == 1 ? 0 : task / box.row_blocks;
        u64 start = box.first + row * box.stride;
        u64 block = start / N + (task - row * box.row_blocks);
        block_values<T, N> values = make(philox(box.seed, box.draw, block));

        // A block that begins before its row has a "negative" column, which wraps past `run`.
        u64 column = block * N - start, place = row * box.run + column;
        bool whole = column < box.run && box.run - column >= N;
        // Given `out + place`, NVRTC forgets the alignment and stores the values one by one.
        u64 address = (u64)out + place * sizeof(T);
        if (whole && address % sizeof(values) == 0) {
            *(block_values<T, N> *)address = values;
        } else {
            for (int j = 0; j < N; j++)
                if (column + j < box.run) out[place + j] = values.at[j];
        }
    }
}

// `make` turns two words into two values.
template <typename Make> STREAM_FN void fill32(float *out, shard_box box, Make make) {
    fill<float, 4>(out, box, [=](random_block bits) {
        pair32 p = make((u32)bits.low, (u32)bits.high);
        pair32 q = make((u32)(bits.low >> 32), (u32)(bits.high >> 32));
        return block_values<float, 4>{{p.even, p.odd, q.even, q.odd}};
    });
}

template <typename Make> STREAM_FN void fill64(double *out, shard_box box, Make make) {
    fill<double, 2>(out, box, [=](random_block bits) {
        pair64 p = make(bits.low, bits.high);
        return block_values<double, 2>{{p.even, p.odd}};
    });
}

template <typename T> STREAM_FN void fill_integers(void *out, shard_box box, u64 low, u64 span) {
    fill<T, 1>((T *)out, box, [=](random_block bits) {
        return block_values<T, 1>{{(T)(low + integer_below(span, bits.low, bits.high))}};
    });
}

extern "C" __global__ void random_normal32(float *out, BOX_PARAMETERS, float scale,
                                           float even_shift, float odd_shift, float top) {
    affine32 to = {scale, even_shift, odd_shift, top};
    fill32(out, BOX, [=](u32 a, u32 b) { return normal32(squared_radius32(a, b), b, to); });
}

extern "C" __global__ void random_normal64(double *out, BOX_PARAMETERS, double scale,
                                           double even_shift, double odd_shift, double top) {
    affine64 to = {scale, even_shift, odd_shift, top};
    fill64(out, BOX, [=](u64 a, u64 b) { return normal64(squared_radius64(a), b, to); });
}

extern "C" __global__ void random_uniform32(float *out, BOX_PARAMETERS, float scale,
                                            float even_shift, float odd_shift, float top) {
    affine32 to = {scale, even_shift, odd_shift, top};
    fill32(out, BOX, [=](u32 a, u32 b) { return uniform32(a, b, to); });
}

extern "C" __global__ void random_uniform64(double *out, BOX_PARAMETERS, double scale,
                                            double even_shift, double odd_shift, double top) {
    affine64 to = {scale, even_shift, odd_shift, top};
    fill64(out, BOX, [=](u64 a, u64 b) { return uniform64(a, b, to); });
}

extern "C" __global__ void random_exponential64(double *out, BOX_PARAMETERS) {
    fill64(out, BOX, [](u64 a, u64 b) { return exponential64(a, b); });
}

extern "C" __global__ void random_bits(u64 *out, BOX_PARAMETERS) {
    fill<u64, 2>(out, BOX, [](random_block bits) {
        return block_values<u64, 2>{{bits.low, bits.high}};
    });
}

extern "C" __global__ void random_integers(void *out, BOX_PARAMETERS, u64 low, u64 span,
                                           u64 itemsize) {
    if (itemsize == 8) fill_integers<u64>(out, BOX, low, span);
    else if (itemsize == 4) fill_integers<u32>(out, BOX, low, span);
    else if (itemsize == 2) fill_integers<unsigned short>(out, BOX, low, span);
    else fill_integers<unsigned char>(out, BOX, low, span);
}

extern "C" __global__ void random_permutation(long long *out, u64 seed, u64 draw, u64 n, u64 first,
                                              u64 count) {
    const shuffle_network network = make_network(seed, draw, n);
    const int left_bits = network.left_bits, right_bits = network.right_bits;
    for (u64 task = first_task(); task < count; task += task_step()) {
        u64 value = first + task;
        do {
            u32 left = (u32)(value >> right_bits), right = (u32)value & ((1u << right_bits) - 1);
            for (int k = 0; k < 2 * SHUFFLE_ROUNDS; k += 4) {
                const u32 *key = network.keys + k;
                left = shuffle_round(left, left_bits, right, key[0], key[1]);
                right = shuffle_round(right, right_bits, left, key[2], key[3]);
            }
            value = (u64)left << right_bits | right;
        } while (value >= n);
        out[task] = (long long)value;
    }
}
