/* Moving a tile's elements: between strides, between types, and by a condition. */
#ifndef DISTKIT_COPIES_H
#define DISTKIT_COPIES_H

#include "program.h"

typedef struct { char *start; i64 row, column; } strided;
typedef struct { uint64_t halves[2]; } pair;

#define BY_SIZE(size, DO)            \
    switch (size) {                  \
    case 1: DO(uint8_t) break;       \
    case 2: DO(uint16_t) break;      \
    case 4: DO(uint32_t) break;      \
    case 8: DO(uint64_t) break;      \
    default: DO(pair)                \
    }

#define EACH_ROW(T, element)                                            \
    for (i64 r = 0; r < rows; r++) {                                    \
        char *restrict t = to.start + r * to.row;                       \
        const char *restrict f = from.start + r * from.row;             \
        for (i64 c = 0; c < columns; c++) element;                      \
    }

/* With a stride that it knows, the compiler moves whole vectors. Grids often take every other cell. */
#define COPY(T)                                                                              \
    if (to.column == sizeof(T) && from.column == sizeof(T))                                  \
        EACH_ROW(T, ((T *)t)[c] = ((const T *)f)[c])                                         \
    else if (to.column == sizeof(T) && !from.column)                                         \
        EACH_ROW(T, ((T *)t)[c] = *(const T *)f)                                             \
    else if (to.column == sizeof(T) && from.column == 2 * sizeof(T))                         \
        EACH_ROW(T, ((T *)t)[c] = ((const T *)f)[2 * c])                                     \
    else                                                                                     \
        EACH_ROW(T, *(T *)(t + c * to.column) = *(const T *)(f + c * from.column))

INLINE void copy_tile(strided to, strided from, i64 rows, i64 columns, i64 size) {
    if (to.column == size && from.column == size && columns * size > 64)
        for (i64 r = 0; r < rows; r++)
            memcpy(to.start + r * to.row, from.start + r * from.row, columns * size);
    else
        BY_SIZE(size, COPY)
}

#define CHOSEN(T, x, y)                                \
    for (i64 i = 0; i < count; i++) {                  \
        T first = ((const T *)a)[x], second = ((const T *)b)[y]; \
        ((T *)out)[i] = holds[i] ? first : second;     \
    }

#define CHOOSE(T)                                 \
    if (yes->step && no->step) CHOSEN(T, i, i)    \
    else if (yes->step) CHOSEN(T, i, 0)           \
    else if (no->step) CHOSEN(T, 0, i)            \
    else CHOSEN(T, 0, 0)

INLINE void select_tile(char *restrict out, const value *condition, const value *yes,
                        const value *no, i64 count) {
    const char *restrict holds = condition->now, *restrict a = yes->now, *restrict b = no->now;
    if (condition->step) {
        BY_SIZE(yes->size, CHOOSE)
        return;
    }
    const value *all = *holds ? yes : no;
    strided to = {out, 0, all->size}, from = {all->now, 0, all->step};
    copy_tile(to, from, 1, count, all->size);
}

#define CONVERTED(To, From, result)                                      \
    for (i64 i = 0; i < count; i++) {                                    \
        From x = ((const From *)in)[i];                                  \
        ((To *)out)[i] = result;                                         \
    }

/* `width` is 2 for a source that is complex too. */
#define TO_COMPLEX(To, From, read, width)                               \
    for (i64 i = 0; i < count; i++) {                                   \
        From x = ((const From *)in)[width * i];                         \
        ((To *)out)[2 * i] = read;                                      \
        ((To *)out)[2 * i + 1] = width == 2 ? ((const From *)in)[2 * i + 1] : 0; \
    }

#define CONVERT_COMPLEX(From, read, width)                    \
    if (to == 'F') TO_COMPLEX(float, From, read, width)       \
    else TO_COMPLEX(double, From, read, width)

#define CONVERT(From, read)                                   \
    if (to == 'f') CONVERTED(float, From, read)               \
    else if (to == 'd') CONVERTED(double, From, read)         \
    else if (to == 'l') CONVERTED(i64, From, read)            \
    else if (to == 'i') CONVERTED(int32_t, From, read)        \
    else if (to == '?') CONVERTED(uint8_t, From, x != 0)      \
    else { CONVERT_COMPLEX(From, read, 1) }                   \
    break;

/* The types are those of `CASTS` in steps.py. */
INLINE void cast_tile(char *restrict out, i64 to, const char *restrict in, i64 from, i64 count) {
    switch (from) {
    case '?': CONVERT(uint8_t, x != 0)
    case 'b': CONVERT(int8_t, x)
    case 'B': CONVERT(uint8_t, x)
    case 'h': CONVERT(int16_t, x)
    case 'H': CONVERT(uint16_t, x)
    case 'i': CONVERT(int32_t, x)
    case 'I': CONVERT(uint32_t, x)
    case 'l': CONVERT(i64, x)
    case 'L': CONVERT(uint64_t, x)
    case 'f': CONVERT(float, x)
    case 'd': CONVERT(double, x)
    case 'F': CONVERT_COMPLEX(float, x, 2) break;
    case 'D': CONVERT_COMPLEX(double, x, 2) break;
    }
}

#endif
