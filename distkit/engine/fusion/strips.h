/* Arithmetic on a tile, for one path and one type `T`; path.h includes this for each.
 *
 * A run of instructions works on a strip of a few vectors that stay in registers, so a result that
 * only the next instruction uses never reaches memory. No instruction writes a tile that an earlier
 * one reads. So a run can be repeated, and a tile's last strip can overlap the one before. */

/* GCC for aarch64 cannot pass the second kind, which lies anywhere in memory, as an argument. */
typedef T TYPED(vector) __attribute__((vector_size(VECTOR_BYTES)));
typedef T TYPED(loose) __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef BITS TYPED(words) __attribute__((vector_size(VECTOR_BYTES)));
#define V TYPED(vector)
#define WORDS TYPED(words)
#define WIDTH ((i64)(VECTOR_BYTES / sizeof(T)))

/* Of two NaNs the processor passes on the first, so the compiler must not swap operands. */
#if HAS_X86_PATHS && VECTOR_BYTES > 16
#define IN_ORDER(name, sign, a, b) __asm__("v" name SUFFIX " %2, %1, %0" : "=v"(a) : "v"(a), "v"(b))
#elif HAS_X86_PATHS && !defined(__AVX__)
#define IN_ORDER(name, sign, a, b) __asm__(name SUFFIX " %1, %0" : "+x"(a) : "x"(b))
#else
#define IN_ORDER(name, sign, a, b) a = a sign b
#endif

TARGET INLINE V TYPED(plus)(V a, V b) { IN_ORDER("add", +, a, b); return a; }
TARGET INLINE V TYPED(times)(V a, V b) { IN_ORDER("mul", *, a, b); return a; }

TARGET INLINE V TYPED(root)(V a) {
#if HAS_X86_PATHS && VECTOR_BYTES > 16
    __asm__("vsqrt" SUFFIX " %0, %0" : "+v"(a));
#else
    for (int i = 0; i < WIDTH; i++) a[i] = sizeof(T) == 4 ? sqrtf(a[i]) : sqrt(a[i]);
#endif
    return a;
}

TARGET INLINE V TYPED(repeated)(const char *place) {
    BITS bits;
    memcpy(&bits, place, sizeof bits);
    return (V)((WORDS){0} + bits);
}

#define EACH _Pragma("GCC unroll 16") for (int i = 0; i < vectors; i++)
#define IN_MEMORY ((TYPED(loose) *)(i < vectors - 1 ? p : p - (excess & b->mask)))[i]
#define WITH_OPERAND(code, result)                                       \
    case code:                                                           \
        EACH { V x = is_single ? TYPED(repeated)(p) : (V)IN_MEMORY; held[i] = result; } \
        break;                                                           \
    case code + UNIFORM: {                                               \
        V x = TYPED(repeated)(p);                                        \
        EACH held[i] = result;                                           \
        break;                                                           \
    }

/* The last vector lies `excess` bytes early, so as to end with a short row. `is_single`: one
 * element, in every lane. `raised`: if given, gets each instruction's errors. */
TARGET INLINE void TYPED(strip)(const bound *run, const bound *end, i64 row, i64 first, i64 excess,
                                const int vectors, const int is_single, int *raised) {
    const BITS sign = (BITS)1 << (8 * sizeof(T) - 1);
    V held[16] = {0};
    for (const bound *b = run; b < end; b++) {
        char *p = *b->operand + row * b->row + (first * sizeof(T) & b->mask);
        if (vectors >= 8 && b->ahead)
            _Pragma("GCC unroll 16") for (int i = 0; i < vectors * VECTOR_BYTES; i += 64)
                __builtin_prefetch(p + b->ahead + i);
        switch (b->code) {
            WITH_OPERAND(LOAD, x)
            WITH_OPERAND(ADD, TYPED(plus)(held[i], x))
            WITH_OPERAND(RADD, TYPED(plus)(x, held[i]))
            WITH_OPERAND(SUB, held[i] - x)
            WITH_OPERAND(RSUB, x - held[i])
            WITH_OPERAND(MUL, TYPED(times)(held[i], x))
            WITH_OPERAND(RMUL, TYPED(times)(x, held[i]))
            WITH_OPERAND(DIV, held[i] / x)
            WITH_OPERAND(RDIV, x / held[i])
        case SQUARE: EACH held[i] = held[i] * held[i]; break;
        case NEGATE: EACH held[i] = (V)((WORDS)held[i] ^ sign); break;
        case ABSOLUTE: EACH held[i] = (V)((WORDS)held[i] & ~sign); break;
        case ROOT: EACH held[i] = TYPED(root)(held[i]); break;
        case STORE:
            if (is_single) *(T *)p = held[0][0];
            else EACH IN_MEMORY = held[i];
            break;
        default: __builtin_unreachable();
        }
        if (raised) {
            volatile T finished = held[0][0]; /* before the flags are read */
            (void)finished;
            raised[b - run] |= take_errors(FE_ALL_EXCEPT);
        }
    }
}

/* A strip of `vectors`, if the row reaches into the last of them and it is more than half new. */
#define STRIP_OF(vectors)                                                                     \
    if (columns > (vectors - 1) * WIDTH && columns - at > vectors / 2 * WIDTH) {              \
        i64 first = least(at, columns - vectors * WIDTH), excess = -least(first, 0);          \
        TYPED(strip)(run, end, row, first + excess, excess * sizeof(T), vectors, 0, NULL);    \
        at += vectors * WIDTH;                                                                \
        continue;                                                                             \
    }

/* `raised`: if given, gets each instruction's errors, which is slow. */
TARGET APART void TYPED(arithmetic)(const bound *run, const bound *end, i64 rows, i64 columns,
                                    int *raised) {
    for (i64 row = 0; row < rows; row++)
        for (i64 at = 0; at < columns;) {
            if (columns >= WIDTH && !raised) {
#if VECTOR_BYTES == 64 /* with 32 registers */
                STRIP_OF(16)
#endif
                STRIP_OF(8) STRIP_OF(4) STRIP_OF(2)
            }
            if (columns < WIDTH) TYPED(strip)(run, end, row, at++, 0, 1, 1, raised);
            else TYPED(strip)(run, end, row, least(at, columns - WIDTH), 0, 1, 0, raised), at += WIDTH;
        }
}

#undef IN_MEMORY
#undef STRIP_OF
#undef V
#undef WORDS
#undef WIDTH
#undef IN_ORDER
#undef EACH
#undef WITH_OPERAND
