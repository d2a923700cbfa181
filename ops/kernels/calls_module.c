/* The extension `_calls`: writes a call into the agreement check's journal. See _calls.pyi.
 *
 * Every call on a split tensor passes through here, and Python would take several microseconds.
 * The bytes are version 2 of `marshal`, which has no back-references, so equal values give equal
 * bytes, and `marshal.loads` reads them back for a report.
 */
#include <Python.h>
#include <stdint.h>
#include <string.h>

#define SAMPLE 64 /* elements of a replicated array or list that the default check compares */

static PyObject *tensor_type, *array_type, *checksum, *encode_other, *encode_values, *own_prefix;

#define NAMES(X)                                                                                \
    X(_data) X(_node) X(layout) X(text) X(split) X(blocks) X(dtype) X(char) X(shape)            \
    X(byteorder) X(start) X(stop) X(step) X(f_back) X(f_globals) X(__name__)
#define DECLARE(name) static PyObject *s_##name;
NAMES(DECLARE)

/* After a failure, whose exception stays set, a writer ignores all else: test once, at the end. */
typedef struct {
    char *bytes;
    size_t size, room;
    int failed, whole;
    char small[2048];
} writer;

static inline void put(writer *w, const void *bytes, size_t size) {
    if (w->failed) return;
    if (w->size + size > w->room) {
        char *larger = PyMem_Malloc(w->room = 2 * (w->size + size));
        if ((w->failed = !larger)) return (void)PyErr_NoMemory();
        memcpy(larger, w->bytes, w->size);
        if (w->bytes != w->small) PyMem_Free(w->bytes);
        w->bytes = larger;
    }
    memcpy(w->bytes + w->size, bytes, size);
    w->size += size;
}

/* One of marshal's type codes, and `number` in `width` little-endian bytes. */
static inline void put_tag(writer *w, char code, uint64_t number, int width) {
    char bytes[9] = {code};
    for (int i = 0; i < width; i++) bytes[1 + i] = (char)(number >> 8 * i);
    put(w, bytes, 1 + width);
}

static PyObject *checked(writer *w, PyObject *result) {
    w->failed |= !result;
    return result;
}

static PyObject *attribute(writer *w, PyObject *owner, PyObject *name) {
    return w->failed ? NULL : checked(w, PyObject_GetAttr(owner, name));
}

/* Write the bytes that `function(argument)` returns. */
static void put_result(writer *w, PyObject *function, PyObject *argument) {
    if (w->failed) return;
    PyObject *whole = w->whole ? Py_True : Py_False;
    PyObject *result = checked(w, PyObject_CallFunctionObjArgs(function, argument, whole, NULL));
    char *bytes;
    Py_ssize_t size;
    if (result && !(w->failed = PyBytes_AsStringAndSize(result, &bytes, &size)))
        put(w, bytes, size);
    Py_XDECREF(result);
}

/* Replace all that was written since `start` by its checksum. */
static void condense(writer *w, size_t start) {
    if (w->failed) return;
    PyObject *part = checked(w, PyBytes_FromStringAndSize(w->bytes + start, w->size - start));
    PyObject *sum = part ? checked(w, PyObject_CallFunctionObjArgs(checksum, part, NULL)) : NULL;
    w->size = start;
    put_tag(w, 's', 8, 4);
    if (sum) put(w, PyBytes_AsString(sum), 8);
    Py_XDECREF(part);
    Py_XDECREF(sum);
}

/* Position `i` of a sample: spread by the golden ratio, so as not to line up with rows or
 * columns. Both ends are in it. */
static Py_ssize_t pick(Py_ssize_t i, Py_ssize_t size) {
    if (i == 1) return size - 1;
    return (Py_ssize_t)((uint32_t)((uint32_t)i * 2654435769u) / 4294967296.0 * size);
}

static const char *element(const Py_buffer *view, int contiguous, Py_ssize_t position) {
    const char *at = view->buf;
    if (contiguous) return at + position * view->itemsize;
    for (int axis = view->ndim; axis--; position /= view->shape[axis])
        at += position % view->shape[axis] * view->strides[axis];
    return at;
}

/* The bytes of a sample, which starts with the first element. */
static void put_sample(writer *w, PyObject *array) {
    Py_buffer view;
    if (w->failed) return;
    /* Reading a GPU's array would stall it. */
    if (!PyObject_TypeCheck(array, (PyTypeObject *)array_type)) return put_tag(w, 'N', 0, 0);
    if ((w->failed = PyObject_GetBuffer(array, &view, PyBUF_STRIDES))) return;
    Py_ssize_t size = view.len / view.itemsize, count = size < SAMPLE ? size : SAMPLE;
    int contiguous = PyBuffer_IsContiguous(&view, 'C');
    put_tag(w, 's', count * view.itemsize, 4);
    for (Py_ssize_t i = 0; i < count; i++)
        put(w, element(&view, contiguous, size > SAMPLE ? pick(i, size) : i), view.itemsize);
    PyBuffer_Release(&view);
}

static void put_value(writer *w, PyObject *value, Py_ssize_t budget);

static void put_attribute(writer *w, PyObject *owner, PyObject *name) {
    PyObject *value = attribute(w, owner, name);
    put_value(w, value, SAMPLE);
    Py_XDECREF(value);
}

static void put_tensor(writer *w, PyObject *tensor) {
    PyObject *data = attribute(w, tensor, s__data), *node = attribute(w, tensor, s__node);
    PyObject *layout = attribute(w, data, s_layout), *dtype = attribute(w, data, s_dtype);
    PyObject *split = attribute(w, layout, s_split), *blocks = NULL;
    put_tag(w, '(', 4, 4);
    put_attribute(w, layout, s_text);
    put_attribute(w, dtype, s_char);
    put_tag(w, node == Py_None ? 'F' : 'T', 0, 0);
    if (split != Py_None)
        put_tag(w, 'N', 0, 0);
    else if (w->whole)
        put_result(w, encode_values, data);
    else if ((blocks = attribute(w, data, s_blocks)))
        put_sample(w, checked(w, PyList_GetItem(blocks, 0)));
    PyObject *owned[] = {data, node, layout, dtype, split, blocks};
    for (int i = 0; i < 6; i++) Py_XDECREF(owned[i]);
}

static void put_array(writer *w, PyObject *array) {
    PyObject *dtype = attribute(w, array, s_dtype), *code = attribute(w, dtype, s_char);
    put_tag(w, '(', 4, 4);
    put_attribute(w, array, s_shape);
    put_tag(w, '[', 2, 4);
    put_attribute(w, dtype, s_byteorder);
    put_value(w, code, SAMPLE);
    put_tag(w, 'F', 0, 0);
    if (w->failed || !strchr("?bBhHiIlLqQefdFD", (int)PyUnicode_ReadChar(code, 0)))
        put_tag(w, 'N', 0, 0);
    else if (w->whole)
        put_result(w, encode_values, array);
    else
        put_sample(w, array);
    Py_XDECREF(dtype);
    Py_XDECREF(code);
}

static void put_item(writer *w, PyObject *sequence, Py_ssize_t position, Py_ssize_t budget) {
    PyObject *item = w->failed ? NULL : checked(w, PySequence_GetItem(sequence, position));
    put_value(w, item, budget);
    Py_XDECREF(item);
}

static int starts_with_array(PyObject *sequence) {
    PyObject *first = (PyList_Check(sequence) ? PyList_GetItem : PyTuple_GetItem)(sequence, 0);
    return (PyObject *)Py_TYPE(first) == tensor_type ||
           PyObject_TypeCheck(first, (PyTypeObject *)array_type);
}

/* A list, or (length, checksum) if longer than `budget`. Nested lists share the budget. */
static void put_sequence(writer *w, PyObject *sequence, Py_ssize_t budget) {
    Py_ssize_t size = (PyList_Check(sequence) ? PyList_Size : PyTuple_Size)(sequence);
    if ((w->failed = Py_EnterRecursiveCall(" in a nested list"))) return;
    if (size <= budget) {
        put_tag(w, '[', size, 4);
        for (Py_ssize_t i = 0; i < size; i++) put_item(w, sequence, i, budget / size + 4);
    } else {
        int all = w->whole || starts_with_array(sequence);
        put_tag(w, '(', 2, 4);
        put_tag(w, 'i', size, 4);
        size_t start = w->size;
        for (Py_ssize_t i = 0; i < (all ? size : budget); i++)
            put_item(w, sequence, all ? i : pick(i, size), 4);
        condense(w, start);
    }
    Py_LeaveRecursiveCall();
}

static void put_slice(writer *w, PyObject *slice) {
    put_tag(w, '(', 3, 4);
    put_attribute(w, slice, s_start);
    put_attribute(w, slice, s_stop);
    put_attribute(w, slice, s_step);
}

/* 0 for a value that it leaves to `encode_other`. */
static int put_scalar(writer *w, PyObject *value) {
    if (value == Py_None || value == Py_True || value == Py_False) {
        put_tag(w, value == Py_None ? 'N' : value == Py_True ? 'T' : 'F', 0, 0);
    } else if (value == Py_Ellipsis) {
        put_tag(w, '.', 0, 0);
    } else if (PyLong_Check(value)) {
        int overflow;
        long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
        if (overflow || number != (int32_t)number) return 0;
        put_tag(w, 'i', (uint64_t)number, 4);
    } else if (PyUnicode_Check(value)) {
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(value, &size);
        if (!text) return PyErr_Clear(), 0; /* a file name's lone surrogates */
        put_tag(w, 'u', size, 4);
        put(w, text, size);
    } else if (PyFloat_Check(value)) {
        double number = PyFloat_AsDouble(value);
        uint64_t bits;
        memcpy(&bits, &number, 8);
        put_tag(w, 'g', bits, 8);
    } else {
        return 0;
    }
    return 1;
}

static void put_value(writer *w, PyObject *value, Py_ssize_t budget) {
    if (w->failed) return;
    if ((PyObject *)Py_TYPE(value) == tensor_type)
        put_tensor(w, value);
    else if (PySlice_Check(value))
        put_slice(w, value);
    else if (put_scalar(w, value))
        return;
    else if (PyTuple_Check(value) || PyList_Check(value))
        put_sequence(w, value, budget);
    else if (PyObject_TypeCheck(value, (PyTypeObject *)array_type))
        put_array(w, value);
    else
        put_result(w, encode_other, value);
}

static void start(writer *w, PyObject *whole) {
    w->bytes = w->small, w->size = 0, w->room = sizeof w->small;
    w->failed = 0, w->whole = whole == Py_True;
}

static PyObject *finish(writer *w) {
    PyObject *result = w->failed ? NULL : PyBytes_FromStringAndSize(w->bytes, w->size);
    if (w->bytes != w->small) PyMem_Free(w->bytes);
    return result;
}

static int takes(Py_ssize_t given, Py_ssize_t wanted) {
    if (given != wanted) PyErr_Format(PyExc_TypeError, "takes %zd arguments", wanted);
    return given == wanted;
}

static PyObject *encode(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    writer w;
    if (!takes(count, 2)) return NULL;
    start(&w, args[1]);
    put_value(&w, args[0], SAMPLE);
    return finish(&w);
}

/* The parameters called `names`, from `first` on: each as a keyword gives it, else its default. */
static void put_named(writer *w, PyObject *names, PyObject *defaults, Py_ssize_t first,
                      PyObject *keywords) {
    Py_ssize_t count = PyTuple_Size(names), any = PyDict_Size(keywords);
    w->failed |= count < 0 || any < 0;
    for (Py_ssize_t i = first; i < count && !w->failed; i++) {
        PyObject *given = any ? PyDict_GetItem(keywords, PyTuple_GetItem(names, i)) : NULL;
        put_value(w, given ? given : checked(w, PyTuple_GetItem(defaults, i)), SAMPLE);
    }
}

static PyObject *encode_call(PyObject *self, PyObject *const *args, Py_ssize_t count) {
    writer w;
    if (!takes(count, 4) || !takes(PyTuple_Size(args[0]), 4)) return NULL;
    PyObject *op = PyTuple_GetItem(args[0], 0), *names = PyTuple_GetItem(args[0], 1);
    PyObject *defaults = PyTuple_GetItem(args[0], 3);
    Py_ssize_t leading = PyLong_AsSsize_t(PyTuple_GetItem(args[0], 2));
    Py_ssize_t given = PyTuple_Size(args[1]), first = given < leading ? given : leading;
    if (first < 0) return NULL;
    start(&w, args[3]);
    put_tag(&w, '[', 1 + given + PyTuple_Size(names) - first, 4);
    put_value(&w, op, SAMPLE);
    for (Py_ssize_t i = 0; i < given; i++) put_value(&w, PyTuple_GetItem(args[1], i), SAMPLE);
    put_named(&w, names, defaults, first, args[2]);
    return finish(&w);
}

static int is_own(PyObject *frame) {
    PyObject *globals = PyObject_GetAttr(frame, s_f_globals);
    if (!globals) return -1;
    PyObject *name = PyDict_GetItem(globals, s___name__);
    int own = name && PyUnicode_Check(name) &&
              PyUnicode_Tailmatch(name, own_prefix, 0, PY_SSIZE_T_MAX, -1) > 0;
    Py_DECREF(globals);
    return own;
}

static PyObject *user_frame(PyObject *self, PyObject *frame) {
    int own;
    Py_INCREF(frame);
    while ((own = is_own(frame)) > 0) {
        PyObject *caller = PyObject_GetAttr(frame, s_f_back);
        if (caller == Py_None) {
            Py_DECREF(caller);
            break;
        }
        Py_DECREF(frame);
        if (!(frame = caller)) return NULL;
    }
    if (own < 0) Py_CLEAR(frame);
    return frame;
}

static PyObject *configure(PyObject *self, PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!O!OOOU", &PyType_Type, &tensor_type, &PyType_Type, &array_type,
                          &checksum, &encode_other, &encode_values, &own_prefix))
        return NULL;
    Py_INCREF(args); /* keeps them all alive */
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"configure", configure, METH_VARARGS, NULL},
    {"encode", (PyCFunction)(void (*)(void))encode, METH_FASTCALL, NULL},
    {"encode_call", (PyCFunction)(void (*)(void))encode_call, METH_FASTCALL, NULL},
    {"user_frame", user_frame, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_calls", NULL, -1, methods};

PyMODINIT_FUNC PyInit__calls(void) {
#define INTERN(name) if (!(s_##name = PyUnicode_InternFromString(#name))) return NULL;
    NAMES(INTERN)
    return PyModule_Create(&module);
}
