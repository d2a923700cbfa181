/* Filling a shard on the CPU: which blocks it needs, in batches, and where their values go. */
#ifndef DISTKIT_RANDOM_FILL_H
#define DISTKIT_RANDOM_FILL_H

#include "random_paths.h"

/* Rows of `run` elements, one after another in `out`; element (r, c) has the global index
 * first + r * stride + c. Filling consumes the box from its start. */
typedef struct {
    char *out, *end;
    u64 first, run, stride;
    u64 column;
} box;

/* A stretch of a batch's values that the box wants, in bytes. */
typedef struct { int offset, size; } stretch;

/* A copy of fixed size compiles to a few instructions; any other is a call. */
#define SHORT_COPY 32

/* log2 of the values in a block. */
static int block_shift(const draw_spec *spec) {
    return spec->kind == INTEGERS ? 0 : spec->itemsize == 4 ? 2 : 1;
}

static void advance(box *todo, u64 count) {
    todo->column += count;
    if (todo->column == todo->run) todo->first += todo->stride, todo->column = 0;
}

/* The inside of a long run: whole blocks, written straight to their place. */
static void fill_direct(cpu_path path, const draw_spec *spec, box *todo, batch *words) {
    int shift = block_shift(spec);
    u64 block = (todo->first + todo->column) >> shift;
    PATHS[path].generate_from(spec, block, words, todo->out);
    todo->out += (BATCH << shift) * spec->itemsize;
    advance(todo, BATCH << shift);
}

/* Short runs and ragged ends: the blocks of many rows share one batch, so that the vectors stay
 * full, and the wanted values are then copied out. */
static void fill_staged(cpu_path path, const draw_spec *spec, box *todo, batch *words) {
    const int shift = block_shift(spec), itemsize = spec->itemsize;
    u64 staged[2 * BATCH + SHORT_COPY / 8];
    stretch wanted[BATCH];
    int blocks = 0, stretches = 0;
    box rest = *todo;
    for (char *planned = rest.out; blocks < BATCH && planned < rest.end;) {
        u64 index = rest.first + rest.column, block = index >> shift;
        int start = (blocks << shift) + (int)(index - (block << shift));
        u64 room = (BATCH << shift) - start, left = rest.run - rest.column;
        int count = (int)(left < room ? left : room);
        while (blocks << shift < start + count) words->low.wide[blocks++] = block++;
        wanted[stretches++] = (stretch){start * itemsize, count * itemsize};
        planned += count * itemsize;
        advance(&rest, count);
    }
    PATHS[path].generate(spec, words, blocks, staged);
    for (const stretch *next = wanted; next < wanted + stretches; next++) {
        const char *from = (const char *)staged + next->offset;
        /* What a short copy writes in excess, the next one overwrites. */
        if (next->size <= SHORT_COPY && rest.end - rest.out >= SHORT_COPY)
            memcpy(rest.out, from, SHORT_COPY);
        else
            memcpy(rest.out, from, next->size);
        rest.out += next->size;
    }
    *todo = rest;
}

static void fill_box(cpu_path path, const draw_spec *spec, box todo) {
    const u64 per_block = 1u << block_shift(spec);
    batch words = {0}; /* the vector paths read past `count` */
    while (todo.out < todo.end) {
        int aligned = ((todo.first + todo.column) & (per_block - 1)) == 0;
        if (aligned && todo.run - todo.column >= BATCH * per_block)
            fill_direct(path, spec, &todo, &words);
        else
            fill_staged(path, spec, &todo, &words);
    }
}

/* Positions first, first + 1, ... of a permutation of range(n). Values that must walk on stay in
 * the batch, and new positions take the other places. */
static void fill_permutation(cpu_path path, u64 seed, u64 draw, u64 n, u64 first, u64 *out,
                             u64 count) {
    const shuffle_network network = make_network(seed, draw, n);
    u64 values[BATCH], places[BATCH], started = 0;
    int walking = 0;
    while (started < count || walking) {
        for (; walking < BATCH && started < count; walking++, started++)
            values[walking] = first + started, places[walking] = started;
        PATHS[path].shuffle(&network, values, walking);
        int kept = 0;
        for (int j = 0; j < walking; j++) {
            u64 value = values[j], place = places[j];
            out[place] = values[kept] = value, places[kept] = place;
            kept += value >= n;
        }
        walking = kept;
    }
}

#endif
