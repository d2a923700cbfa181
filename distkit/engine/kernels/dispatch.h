/* The CPU paths that every C extension offers, and which of them this processor can run.
 *
 * An extension writes each loop once, as an INLINE function, and wraps it in one function per
 * path. The compiler then vectorises each wrapper for that path's instructions, while the rest of
 * the file runs on any processor. Python picks the path (cpu.py) and names it in every call. */
#ifndef DISTKIT_DISPATCH_H
#define DISTKIT_DISPATCH_H

#include <Python.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define HAS_X86_PATHS 1
#include <immintrin.h>
#define TARGET_AVX2 __attribute__((target("avx2,fma")))
#define TARGET_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma")))
#else
#define HAS_X86_PATHS 0
#endif

/* Fastest first. */
typedef enum { PATH_AVX512, PATH_AVX2, PATH_PORTABLE, PATH_COUNT } cpu_path;

static const char *const PATH_NAMES[PATH_COUNT] = {"avx512", "avx2", "portable"};

static inline int can_run(cpu_path path) {
#if HAS_X86_PATHS
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (path == PATH_AVX2) return avx2;
    if (path == PATH_AVX512)
        return avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#endif
    return path == PATH_PORTABLE;
}

/* An "O&" converter from a path's name. It refuses a path that would crash the process. */
static inline int parse_path(PyObject *name, void *result) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text) return 0;
    for (cpu_path path = 0; path < PATH_COUNT; path++) {
        if (strcmp(text, PATH_NAMES[path]) == 0 && can_run(path)) {
            *(cpu_path *)result = path;
            return 1;
        }
    }
    PyErr_Format(PyExc_ValueError, "this processor has no kernel path %R", name);
    return 0;
}

/* A METH_NOARGS function: the names of the paths that can run here, fastest first. */
static inline PyObject *runnable_paths(PyObject *module, PyObject *unused) {
    PyObject *names = PyList_New(0);
    for (cpu_path path = 0; names && path < PATH_COUNT; path++) {
        if (!can_run(path)) continue;
        PyObject *name = PyUnicode_FromString(PATH_NAMES[path]);
        if (!name || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

#endif
